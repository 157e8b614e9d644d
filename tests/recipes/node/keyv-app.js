// The application of recipes/keyv.jsonc. Its argument says how it sets up its cache.
import KeyvRedis, { createKeyv } from "@keyv/redis";
import Keyv from "keyv";
import { createPool } from "mysql2/promise";
import { hour, mysqlUrl, redisUrl, serve } from "./serve.js";

/** @typedef {{ wrap(key: string, load: () => Promise<unknown>): Promise<unknown> }} Cache */

/** @type {(keyv: Keyv) => Cache} */
const byHand = (keyv) => ({
  async wrap(key, load) {
    let value = await keyv.get(key);
    if (value === undefined) await keyv.set(key, (value = await load()), hour);
    return value;
  },
});

/** @type {Record<string, () => Cache | Promise<Cache>>} */
const setups = {
  "cache-manager": async () =>
    (await import("cache-manager")).createCache({ stores: [createKeyv(redisUrl, { namespace: "shop" })], ttl: hour }),
  createKeyv: () => byHand(createKeyv(redisUrl)),
  "createKeyv, namespace": () => byHand(createKeyv(redisUrl, { namespace: "shop" })),
  "new Keyv": () => byHand(new Keyv({ store: new KeyvRedis(redisUrl) })),
  "new Keyv, namespace": () => byHand(new Keyv({ store: new KeyvRedis(redisUrl), namespace: "shop" })),
};
const cache = await setups[process.argv[2]]();
const mysql = createPool(mysqlUrl);

/** @type {(sql: string, ...values: unknown[]) => Promise<unknown[]>} */
const rows = async (sql, ...values) => /** @type {unknown[]} */ ((await mysql.query(sql, values))[0]);
/** @type {(column: string, value: unknown) => Promise<unknown>} */
const userWith = async (column, value) => (await rows("SELECT * FROM users WHERE ?? = ?", column, value))[0] ?? null;

await serve({
  user: (id) => cache.wrap(`user:${id}`, () => userWith("id", id)),
  userByEmail: (email) => cache.wrap(`user:email:${email.toLowerCase()}`, () => userWith("email", email)),
  orders: (userId, page) =>
    cache.wrap(`user:${userId}:orders:${page}`, () =>
      rows("SELECT * FROM orders WHERE user_id = ? ORDER BY id DESC LIMIT 2 OFFSET ?", userId, 2 * page),
    ),
  session: (token) => cache.wrap(`user:session:${token}`, async () => ({ opened: Date.now() })),
});
