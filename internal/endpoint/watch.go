package endpoint

import "errors"

// peek is the request that lends nothing, and only finds a source that has something.
var peek = request{}

// Peeker is a Feed that can sometimes tell whether a datagram waits without taking it in.
type Peeker interface {
	Peek() (some, known bool)
}

// errLookAgain ends a peek's wait. The real trouble is left for a receive to take.
var errLookAgain = errors.New("a receive would fail, or nobody watches")

// Readable implements layer.Layer. The watching takes a goroutine, which waits as a
// receiver would.
func (r *receiver) Readable() bool {
	if r.interrupted() || r.atEnd.Load() {
		return true
	}
	if s := r.pollAll(peek, false); s != nil {
		s.Return()
		return true
	}
	r.out.Flush()
	if !r.watching.Swap(true) {
		go r.watch()
	}
	return false
}

func (r *receiver) watch() {
	if s, err := r.await(peek); err == nil {
		s.Return()
	}
	r.watching.Store(false)
	r.out.cq.Stir()
}

// Unwatched implements layer.Layer.
func (r *receiver) Unwatched() { r.Wake() }

// troubleFor is trouble for one who waits with this request.
func (r *receiver) troubleFor(want request) error {
	switch {
	case want.limit > 0:
		return r.trouble()
	case r.interrupted() || !r.out.cq.Watched():
		return errLookAgain
	}
	return nil
}
