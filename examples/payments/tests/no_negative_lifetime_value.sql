SELECT customer_id, lifetime_value FROM {{ ref('customer_metrics') }} WHERE lifetime_value < 0
