SELECT
    id AS charge_id,
    customer_id,
    currency,
    {{ dollars('amount - amount_refunded') }} AS net_amount,
    created::date AS charged_on
FROM {{ source('payments', 'charges') }}
WHERE status = 'succeeded'
