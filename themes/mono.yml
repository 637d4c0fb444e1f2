# No colour at all. This is the theme when NO_COLOR is set.
plain: ""
strong: bold
muted: ""
border: dim
title: bold
accent: ""
second: ""
good: ""
warning: bold
bad: bold
key: bold
bar: ""
selected: reversed
badge: reversed bold
alarm: reversed bold
