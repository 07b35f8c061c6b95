WITH years AS (
    SELECT listing_id, sum(nights) AS nights, sum(booked_nights) AS booked_nights, sum(revenue) AS revenue
    FROM {{ ref('int_listing_months') }}
    GROUP BY listing_id
)

SELECT
    market,
    neighbourhood,
    count(*) AS homes,
    avg(price) AS mean_price,
    sum(booked_nights) / sum(nights) AS occupancy,
    sum(revenue) AS revenue,
    coalesce(sum(reviews), 0) AS reviews,
    max(last_review) AS last_review,
    rank() OVER (PARTITION BY market ORDER BY sum(revenue) DESC NULLS LAST) AS revenue_rank
FROM {{ ref('stg_listings') }} AS listings
LEFT JOIN years ON years.listing_id = listings.listing_id
LEFT JOIN {{ ref('int_listing_reviews') }} AS reviewed ON reviewed.listing_id = listings.listing_id
GROUP BY market, neighbourhood
