domain: shop
descriptors:
  - key: generic_key
    value: exports
    descriptors:
      - key: remote_address
        rate_limit: {unit: day, requests_per_unit: 3}
