package udp

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnOptionThatTheTableLacksNeedsTheKernel(t *testing.T) {
	isCork := func(o option) bool { return o.level == unix.SOL_UDP && o.code == unix.UDP_CORK }
	found, ok := findUnlisted(slices.DeleteFunc(slices.Clone(options), isCork))
	if at := slices.IndexFunc(found, isCork); !ok || at < 0 || found[at].effect != kernelCarries {
		t.Errorf("found %v, %v", found, ok)
	}
	t.Log("this kernel has beyond the table:", unlisted())
}
