name: parkes
description: Serves this broker's events to the Parkes console
interceptorClass: parkes.EventInterceptor
