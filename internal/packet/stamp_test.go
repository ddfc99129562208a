package packet

import (
	"testing"
	"time"
)

func TestStampIsExactForAYear(t *testing.T) {
	const year = 366 * 24 * time.Hour
	for _, age := range []time.Duration{0, time.Second, year, -year / 12} {
		if want := time.Now().Add(-age).UnixNano(); StampOf(want).UnixNano() != want {
			t.Errorf("%d came back as %d", want, StampOf(want).UnixNano())
		}
	}
	if got := StampOf(0).UnixNano(); got != 0 {
		t.Errorf("no time came back as %d", got)
	}
}
