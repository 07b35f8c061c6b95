SELECT listing_id, count(*) AS reviews, max(date) AS last_review
FROM {{ source('airbnb', 'reviews') }}
GROUP BY listing_id
