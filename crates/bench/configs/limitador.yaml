{% for name, variable in [("address", "remote_address"), ("key", "key"), ("global", none)] %}
- namespace: api
  max_value: {{ limits[name].burst }}
  seconds: 3600
  conditions: []
  variables: [{{ '"descriptors[0].%s"'|format(variable) if variable }}]
{% endfor %}
