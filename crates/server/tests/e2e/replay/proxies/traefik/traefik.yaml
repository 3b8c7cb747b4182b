global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  web: {address: "127.0.0.1:8080"}
providers:
  file: {filename: routes.yaml}
accessLog:
  filePath: access.log
  format: json
  fields:
    headers:
      names: {User-Agent: keep}
