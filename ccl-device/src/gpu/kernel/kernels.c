// The kernels, as one module.

#include "platform.h"

#include "layout.h"
#include "numbers.h"

#include "channel.h"
#include "move.h"

#include "stamps.h"
#include "step.h"

#include "collective.h"
#include "relay.h"
