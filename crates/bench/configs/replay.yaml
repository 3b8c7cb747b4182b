limits:
  address: {rate: 100/min, by: ip}
  hourly: {rate: 1000/hour, by: [ip, method]}
  global: {rate: 5000/s, by: global}
