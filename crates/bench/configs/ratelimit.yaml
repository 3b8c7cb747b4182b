{% macro window(limit) -%}
rate_limit: {unit: day, requests_per_unit: {{ limit.burst }}}
{%- endmacro %}
domain: api
descriptors:
  - { key: key, {{ window(limits.key) }} }
  - { key: all, {{ window(limits.global) }} }
  {% for route in range(routes) %}
  - { key: route, value: route-{{ route }}, descriptors: [{ key: remote_address, {{ window(limits.address) }} }] }
  {% endfor %}
