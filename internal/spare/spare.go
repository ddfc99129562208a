// Package spare lends large buffers to endpoints that need one only for a moment.
package spare

import "sync/atomic"

// List keeps a few values for reuse. Unlike sync.Pool it does not forget them at a
// garbage collection, after which a steady stream would allocate again.
type List[T any] struct {
	New   func() *T
	slots [16]atomic.Pointer[T]
}

// Get returns a value that was put, or a new one.
func (l *List[T]) Get() *T {
	for i := range l.slots {
		if v := l.slots[i].Load(); v != nil && l.slots[i].CompareAndSwap(v, nil) {
			return v
		}
	}
	return l.New()
}

// Put keeps v, if there is room.
func (l *List[T]) Put(v *T) {
	for i := range l.slots {
		if l.slots[i].Load() == nil && l.slots[i].CompareAndSwap(nil, v) {
			return
		}
	}
}
