# Inside Airbnb's layout: <market>/<date of the scrape>/{listings,calendar,reviews}.csv.gz.
# The files here are made up. The real ones load as they are downloaded.
sources:
  listings:
    description: Each market's homes at its newest scrape. A home that is no longer listed is gone.
    path: "{market}/{scraped}/listings.csv*"
    strategy: snapshot
    per: market
    revision: scraped
    primary_key: id
    columns: {price: "decimal(12,2)"}

  calendar:
    description: The next year's nights of each home, at its market's newest scrape.
    path: "{market}/{scraped}/calendar.csv*"
    strategy: snapshot
    per: market
    revision: scraped
    columns: {price: "decimal(12,2)", adjusted_price: "decimal(12,2)"}

  reviews:
    description: Every review that any scrape has shown.
    path: "{market}/{scraped}/reviews.csv*"
    primary_key: id
    revision: scraped
