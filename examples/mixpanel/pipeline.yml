# Raw events from Mixpanel, by a service account. In the EU or India, set MIXPANEL_URL too.
destination: warehouse.duckdb
sources:
  mixpanel:
    url: ${MIXPANEL_URL:-https://data.mixpanel.com}
    tables:
      events:
        path: /api/2.0/export
        format: jsonl
        nested: flatten
        # An export may repeat an event. These four tell that it is the same one.
        key: [event, properties_distinct_id, properties_time, properties_$insert_id]
        cursor: properties_time
        # Phones send their events late.
        lookback: 5 days
        # New properties come often, and old events do not get them.
        backfill: false
        columns:
          properties_time: {format: "%s"}
          properties_distinct_id: {type: text}
        http:
          user: ${MIXPANEL_USER}
          password: ${MIXPANEL_SECRET}
          params: {project_id: "${MIXPANEL_PROJECT}", to_date: "{today}"}
          cursor_param: from_date
          cursor_format: "%Y-%m-%d"
          start: "2025-01-01"
          timeout: 600
