SELECT sku, count(*) AS warehouses, sum(units) AS units
FROM {{ ref('stg_inventory') }}
GROUP BY sku
