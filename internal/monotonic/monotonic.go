// Package monotonic has the monotonic clock as one word, which an atomic can hold.
package monotonic

import "time"

var origin = time.Now()

// Now is the time since the process began.
func Now() time.Duration { return time.Since(origin) }

// Of is what Now was at t, which time.Now has returned.
func Of(t time.Time) time.Duration { return t.Sub(origin) }
