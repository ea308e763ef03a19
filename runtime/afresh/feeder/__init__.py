"""afresh.feed: shuffled batches of resident arrays, gathered and uploaded by C threads."""
