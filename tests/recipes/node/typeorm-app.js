// The application of recipes/typeorm.jsonc.
import { DataSource, EntitySchema } from "typeorm";
import { hour, mysqlUrl, redisUrl, serve } from "./serve.js";

/** @type {(name: string, tableName: string, columns: object, relations?: {}) => EntitySchema} */
const entity = (name, tableName, columns, relations) =>
  new EntitySchema({ name, tableName, columns: { id: { type: Number, primary: true }, ...columns }, relations });
/** @type {(target: string, name: string) => object} */
const belongsTo = (target, name) => ({ type: "many-to-one", target, joinColumn: { name } });
const text = { type: String };

const User = entity("User", "users", {
  name: text,
  email: text,
  active: { type: Boolean },
  createdAt: { type: Date, name: "created_at" },
});
const Category = entity("Category", "categories", { name: text });
const Product = entity("Product", "products", { name: text }, { category: belongsTo("Category", "category_id") });
const Order = entity(
  "Order",
  "orders",
  { userId: { type: Number, name: "user_id" }, total: { type: "decimal" } },
  { product: belongsTo("Product", "product_id") },
);
const Review = entity("Review", "reviews", { productId: { type: Number, name: "product_id" }, body: text });

const { manager } = await new DataSource({
  type: "mysql",
  url: mysqlUrl,
  entities: [User, Category, Product, Order, Review],
  cache: { type: "redis", options: { url: redisUrl } },
}).initialize();

await serve({
  user: (id) => manager.findOne(User, { where: { id }, cache: { id: `user:${id}`, milliseconds: hour } }),
  orders: (userId) =>
    manager.findAndCount(Order, {
      where: { userId },
      relations: { product: true },
      order: { id: "DESC" },
      take: 2,
      cache: { id: `orders:${userId}`, milliseconds: hour },
    }),
  product: (id) => manager.findOne(Product, { where: { id }, relations: { category: true }, cache: hour }),
  categories: () => manager.createQueryBuilder(Category, "c").orderBy("c.name").cache(hour).getMany(),
  reviews: (productId) => manager.find(Review, { where: { productId }, cache: hour }),
});
