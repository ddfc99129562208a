package endpoint

import "io"

// SetSleeper has receivers wait in s, or with nil in the socket. The caller then ends
// the wait in what it has replaced.
func (r *receiver) SetSleeper(s Sleeper) {
	if s == nil {
		r.sleeper.Store(nil)
	} else {
		r.sleeper.Store(&s)
	}
}

func (r *receiver) waiter(sleeper *Sleeper) Waiter {
	if sleeper == nil {
		return r.out.socket
	}
	return *sleeper
}

// Wake makes a sleeping receiver look again.
func (r *receiver) Wake() {
	if r.sleep.asleep.Load() > 0 {
		r.waiter(r.sleeper.Load()).Wake()
	}
}

// await looks at every source, and sleeps until one has something.
func (r *receiver) await(want request) (*Source, error) {
	s := &r.sleep
	s.asleep.Add(1)
	s.mu.Lock()
	s.want, s.looks = want, 0
	for s.found == nil && s.err == nil {
		s.in = r.sleeper.Load()
		if err := r.waiter(s.in).Wait(s.look); err != nil && s.in == r.sleeper.Load() {
			if s.err = r.troubleFor(want); s.err == nil {
				s.err = err
			}
		}
	}
	r.hadToSleep.Store(s.looks > 1)
	found, err := s.found, s.err
	s.want, s.found = request{}, nil
	s.err = nil
	s.mu.Unlock()
	s.asleep.Add(-1)
	return found, err
}

// look runs before each wait, and reports whether that wait is over.
func (r *receiver) look() bool {
	s := &r.sleep
	s.looks++
	if s.err = r.troubleFor(s.want); s.err != nil {
		return true
	}
	atEnd := r.atEnd.Load() // first, as all that was left unread is listed by then
	s.found = r.pollAll(s.want, true)
	if s.found == nil && atEnd && !r.spill.unread() {
		s.err = io.EOF
	}
	return s.found != nil || s.err != nil || s.in != r.sleeper.Load()
}

// pollAll leaves no source out. For a sleeper, it has a borrower wake that.
func (r *receiver) pollAll(want request, sleeper bool) *Source {
	if s := r.pollEach(want, r.turn.Load()/2, sleeper); s != nil {
		return s
	}
	return r.pollSocket(want, sleeper)
}
