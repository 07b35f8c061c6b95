SELECT
    {{ dbt_utils.generate_surrogate_key(['market', 'neighbourhood', 'month']) }} AS occupancy_id,
    market,
    neighbourhood,
    month,
    count(*) AS homes,
    sum(booked_nights) / sum(nights) AS occupancy,
    sum(revenue) AS revenue
FROM {{ ref('int_listing_months') }}
JOIN {{ ref('stg_listings') }} USING (listing_id)
GROUP BY market, neighbourhood, month
