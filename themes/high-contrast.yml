plain: 231 on 16
strong: 231 bold
muted: 253
border: 231
title: 51 bold
accent: 51
second: 219
good: 46
warning: 226
bad: 210 bold
key: 226 bold
bar: 231 on 16
selected: 16 on 231 bold
badge: 16 on 226 bold
alarm: 16 on 210 bold
