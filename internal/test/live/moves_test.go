package live

import (
	"errors"
	"net"

	"pgregory.net/rapid"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// These are the model's actions that move an endpoint between the paths. None of
// them changes what it has promised.

func (m *model) filterSources(*rapid.T) {
	if m.unfilter == nil {
		m.unfilter = nettest.FilterSources(m.run, m.pair.A.Host)
		return
	}
	m.unfilter()
	m.unfilter = nil
}

func (m *model) closed() bool { return errors.Is(m.refuses, net.ErrClosed) }

func (m *model) detach(*rapid.T) {
	// The program of a closed endpoint, or of one without rings, may be on its way out.
	if !m.closed() && len(m.e.Attachments()) > 0 && nettest.Attached(m.run, m.pair.A) {
		nettest.Detach(m.run, m.pair.A)
		m.detached = true
	}
}

func (m *model) attach(t *rapid.T) {
	possible := m.path != dgram.PathKernel && m.rival == nil && m.refuses == nil && m.hasCarrier(m.pair.A)
	err := inTime(t, "Attach", func() error { return m.e.Attach(t.Context(), m.pair.A.Name) })
	switch {
	case m.closed() && err == nil:
		t.Fatalf("Attach succeeded on a closed endpoint")
	case possible && (err != nil || !nettest.Attached(m.run, m.pair.A)):
		t.Fatalf("Attach returned %v, with nothing in its way; %+v", err, m.e.Info())
	}
}

// freePlace lets the endpoint take the fast path, at a time of its own choosing.
func (m *model) freePlace(*rapid.T) {
	if m.rival != nil {
		check(m.run, m.rival.Abort())
		m.rival = nil
	}
}
