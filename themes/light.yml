plain: 236 on 231
strong: 232 bold
muted: 242
border: 249
title: 25 bold
accent: 25
second: 90
good: 28
warning: 130
bad: 160
key: 94 bold
bar: 238 on 254
selected: on 153
badge: 231 on 25 bold
alarm: 231 on 160 bold
