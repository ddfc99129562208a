package cq

// Trim frees the memory of an empty queue.
func (q *Queue) Trim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.n == 0 {
		q.slots, q.head = nil, 0
	}
}
