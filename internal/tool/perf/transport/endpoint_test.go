package transport

import (
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestModeSaysWhatCarriedTheTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		asked, has        dgram.Path
		missent, detoured uint64 // of 100
		onRings, fails    bool
	}{
		"auto, still a socket":     {asked: dgram.PathAuto, has: dgram.PathKernel, detoured: 100},
		"auto, on the rings early": {asked: dgram.PathAuto, has: dgram.PathXDP, detoured: 10, onRings: true},
		"auto, on the rings late":  {asked: dgram.PathAuto, has: dgram.PathXDP, detoured: 90},
		"auto, off the rings late": {asked: dgram.PathAuto, has: dgram.PathKernel, detoured: 10, onRings: true},
		"kernel":                   {asked: dgram.PathKernel, has: dgram.PathKernel, detoured: 100},
		"xdp":                      {asked: dgram.PathXDP, has: dgram.PathXDP, onRings: true},
		"xdp, one detour":          {asked: dgram.PathXDP, has: dgram.PathXDP, detoured: 1, onRings: true},
		"xdp, a late reader":       {asked: dgram.PathXDP, has: dgram.PathXDP, detoured: 60},
		"xdp, only detours":        {asked: dgram.PathXDP, has: dgram.PathXDP, detoured: 100, fails: true},
		"xdp, one sent round":      {asked: dgram.PathXDP, has: dgram.PathXDP, missent: 1, detoured: 1, fails: true},
		"xdp, off the rings":       {asked: dgram.PathXDP, has: dgram.PathKernel, fails: true},
	} {
		mode, err := describeEndpoint(c.asked, dgram.Info{Path: c.has}, c.missent, c.detoured, 100)
		if OnRings(mode) != c.onRings || (err != nil) != c.fails {
			t.Errorf("%s: the mode is %q, and the error %v", name, mode, err)
		}
	}
}
