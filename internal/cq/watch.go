package cq

// Watch has fn called at each new entry and each Stir, until Unwatch. It reports false
// if the queue has a watcher already. fn runs under the endpoint's locks, so it must
// not block or call the endpoint.
func (q *Queue) Watch(fn func()) bool { return q.watcher.CompareAndSwap(nil, &fn) }

// Unwatch undoes Watch. The function may be called once more.
func (q *Queue) Unwatch() { q.watcher.Store(nil) }

// Watched reports whether there is a watcher.
func (q *Queue) Watched() bool { return q.watcher.Load() != nil }

// Stir tells the watcher that the endpoint may be readable, or has something to flush.
func (q *Queue) Stir() {
	if fn := q.watcher.Load(); fn != nil {
		(*fn)()
	}
}

// Waiting reports whether there is something to take.
func (q *Queue) Waiting() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.n > 0 || q.missed > 0
}
