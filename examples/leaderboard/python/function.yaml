name: leaderboard
py: leaderboard.py
className: leaderboard.Leaderboard
inputs: [scores]
output: standings
processingGuarantees: EFFECTIVELY_ONCE
