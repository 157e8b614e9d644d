import { createInterface } from "node:readline";

export const redisUrl = `redis://127.0.0.1:${process.env.REDIS_PORT}`;
export const mysqlUrl = `mysql://root@127.0.0.1:${process.env.MYSQL_PORT}/shop`;
export const hour = 3_600_000;

/**
 * Answers each line of input, the JSON of a read's name and arguments, with a line of JSON.
 * @param {Record<string, (...args: any[]) => Promise<unknown>>} reads
 */
export async function serve(reads) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    process.stdout.write(`${JSON.stringify(await reads[name](...args))}\n`);
  }
  process.exit();
}
