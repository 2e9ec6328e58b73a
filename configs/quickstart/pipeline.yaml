# A CSV file into the topic `readings`, and from there into out/readings/*.jsonl.
# From the repository's root:  acequia run configs/quickstart
# Put another CSV file beside this one while it runs, and its rows follow.
name: readings
source:
  file:
    paths: ["configs/quickstart/*.csv"]
---
name: readings-archive
topics: [readings]
sink:
  file:
    to: out
    roll: { time: 1s } # A file is finished after a minute by default.
