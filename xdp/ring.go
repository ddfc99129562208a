package xdp

import (
	"fmt"
	"sync/atomic"
	"syscall"
)

// Desc names a frame, or a part of one, in the RX or TX ring.
type Desc struct {
	Addr    uint64 // offset in the UMEM
	Len     uint32
	Options uint32 // 0 or Continued
}

// Continued in Desc.Options says that the next descriptor is of the same frame.
const Continued = 1

// needWakeup is XDP_RING_NEED_WAKEUP.
const needWakeup = 1

// Ring is a queue with one producer and one consumer, one of them the kernel.
// Indices run freely and wrap at 2³². Each side keeps its own index and shares
// it once a batch. Nothing is checked: the producer stays within Size of
// Consumed, and the consumer before Produced.
type Ring[T Desc | uint64] struct {
	producer *atomic.Uint32 // written by the producer
	consumer *atomic.Uint32 // written by the consumer
	flags    *atomic.Uint32 // written by the kernel
	entries  []T
}

// NewRing returns a ring on plain memory, for tests that play the kernel's
// part. It panics unless size is a power of two.
func NewRing[T Desc | uint64](size int) *Ring[T] {
	if err := checkSize(size); err != nil {
		panic(err)
	}
	return &Ring[T]{new(atomic.Uint32), new(atomic.Uint32), new(atomic.Uint32), make([]T, size)}
}

func checkSize(size int) error {
	if size < 1 || size > 1<<30 || size&(size-1) != 0 {
		return fmt.Errorf("a ring of %d entries: %w: use a power of two up to 2³⁰", size, syscall.EINVAL)
	}
	return nil
}

// Size returns the number of entries.
func (r *Ring[T]) Size() uint32 { return uint32(len(r.entries)) }

// At returns the entry with index i.
func (r *Ring[T]) At(i uint32) *T { return &r.entries[i&(r.Size()-1)] }

// Span returns the entries from index from up to index to, or as many of them as
// lie before the ring wraps.
func (r *Ring[T]) Span(from, to uint32) []T {
	rest := r.entries[from&(r.Size()-1):]
	return rest[:min(uint32(len(rest)), to-from)]
}

// Produced returns the index after the last published entry.
func (r *Ring[T]) Produced() uint32 { return r.producer.Load() }

// Consumed returns the index after the last released entry.
func (r *Ring[T]) Consumed() uint32 { return r.consumer.Load() }

// Publish hands the entries before index end to the consumer. They cannot be
// taken back.
func (r *Ring[T]) Publish(end uint32) { r.producer.Store(end) }

// Release hands the entries before index end back to the producer.
func (r *Ring[T]) Release(end uint32) { r.consumer.Store(end) }

// NeedsWakeup reports whether the driver ignores the ring until a system call.
func (r *Ring[T]) NeedsWakeup() bool { return r.flags.Load()&needWakeup != 0 }
