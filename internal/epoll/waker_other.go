//go:build !linux

package epoll

import "time"

// Waker does nothing on a system without timerfd.
type Waker struct{}

// After leaves the timer as late as it is.
func (*Waker) After(time.Duration) {}

// Close has nothing to free.
func (*Waker) Close() {}
