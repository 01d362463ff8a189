# Paths start at this file. `make demo` makes shop.db and runs this.
destination:
  url: warehouse.duckdb
  schema: raw

sources:
  shop:
    url: shop.db
    tables:
      # Every table, also those added later, each replaced whole on every run.
      "*":
        except: ["tmp_*"]
      customers:
        exclude: [password_hash]
      orders:
        where: status <> 'test'
