model: owner/name:Q8_0
