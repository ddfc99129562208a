//go:build !linux

package cmsg

import (
	"errors"
	"net/netip"
)

// Put writes nothing, as each system has control messages of its own.
func Put([]byte, netip.Addr, uint8) int { return 0 }

// Describe has nothing to say, for the same reason.
func Describe([]byte, netip.Addr, int, uint8, uint8) []byte { return nil }

// Select has nothing to select from.
func Select(_, _ []byte, _ Kinds) (n, flags int) { return 0, 0 }

// Parse takes only an empty oob.
func Parse(oob []byte) (Control, error) {
	if len(oob) > 0 {
		return Control{}, errors.New("control messages work on Linux only: leave OOB empty, and give the source to SendMsg")
	}
	return Control{}, nil
}
