name: leaderboard
jar: target/leaderboard.jar
className: example.Leaderboard
inputs: [scores]
output: standings
processingGuarantees: EFFECTIVELY_ONCE
