# A theme gives each tone a style: a colour, "on" a background colour, and any of
# bold, dim, italic, underlined and reversed. Colours are names ("light-blue"),
# palette numbers (0 to 255) or quoted hex ("#5fafff"). A tone left out keeps the style it has here.
plain: 252 on 234
strong: 255 bold
muted: 246
border: 240
title: 75 bold
accent: 75
second: 176
good: 114
warning: 215
bad: 203
key: 222 bold
bar: 250 on 236
selected: on 237
badge: 234 on 75 bold
alarm: 231 on 124 bold
