package session

// queue is a FIFO whose items stay contiguous, and which reuses its memory.
type queue[T any] struct {
	items []T
	head  int
}

func (q *queue[T]) all() []T  { return q.items[q.head:] }
func (q *queue[T]) len() int  { return len(q.items) - q.head }
func (q *queue[T]) first() *T { return &q.items[q.head] }
func (q *queue[T]) last() *T  { return &q.items[len(q.items)-1] }

func (q *queue[T]) push(item T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		q.items, q.head = q.items[:copy(q.items, q.all())], 0
	}
	q.items = append(q.items, item)
}

func (q *queue[T]) pop() {
	if q.head++; q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
}

// truncate keeps the first n items.
func (q *queue[T]) truncate(n int) { q.items = q.items[:q.head+n] }

// trim frees the memory of an empty queue.
func (q *queue[T]) trim() {
	if q.len() == 0 {
		*q = queue[T]{}
	}
}

// pool keeps things for reuse, the most recently used on top.
type pool[T any] []T

func (p *pool[T]) put(item T) { *p = append(*p, item) }

// get returns the zero T if the pool is empty.
func (p *pool[T]) get() (item T) {
	if n := len(*p); n > 0 {
		item, *p = (*p)[n-1], (*p)[:n-1]
	}
	return item
}
