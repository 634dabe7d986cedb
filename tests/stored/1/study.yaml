data: records.jsonl
stages:
  curate: {validation: 0, test: 0, language_share: false}
