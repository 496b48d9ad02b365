sources:
  - name: raw
    tables: [{name: orders}]
models:
  - name: stg_orders
    columns: [{name: amount, data_tests: [not_null]}]
