// An Express server with method-override. Each response names the method whose handler ran.
const express = require("express");
const methodOverride = require("method-override");
const multer = require("multer");

const app = express();
app.use(express.urlencoded({ extended: true, limit: "8mb" }), express.json({ limit: "8mb" }), multer().any());
app.use(methodOverride("X-HTTP-Method-Override"));
app.use(methodOverride((request) => request.body?._method ?? request.query._method));
app.all("/users/:id", (request, response) => response.send(request.method));
app.get("/ready", (_request, response) => response.end());
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
