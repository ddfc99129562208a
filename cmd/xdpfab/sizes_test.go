package main

import (
	"errors"
	"math"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/attach"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

// A count, which sizes nothing, is unsigned.
func TestEveryFlagThatSizesSomethingHasALimit(t *testing.T) {
	h := nettest.Host(t)
	arguments := map[string]string{"attach": "veth0 --pin /nowhere", "cat": "198.18.0.2:9000"}
	for _, cmd := range newRootCommand().Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "int" {
				line := cmd.Name() + " --" + f.Name + " 4000000 " + arguments[cmd.Name()]
				tool(t, h, exit.Usage, strings.Fields(line)...).said("--" + f.Name + " is 4000000: use 1 to ")
			}
		})
	}
}

func TestNoSizeInAConfigTakesMemoryUnchecked(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listen := func(c dgram.Config) error {
		return pair.A.Host.Do(func() error {
			e, err := c.Listen(t.Context(), "udp", "198.18.0.1:0")
			if err == nil {
				err = e.Abort()
			}
			return err
		})
	}
	for field := range reflect.TypeFor[dgram.Config]().Fields() {
		if field.Type.Kind() != reflect.Int {
			continue
		}
		for _, size := range []int64{1 << 26, math.MaxInt} {
			c := dgram.Config{Path: dgram.PathXDP, Framed: true}
			reflect.ValueOf(&c).Elem().FieldByIndex(field.Index).SetInt(size)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := listen(c)
			runtime.ReadMemStats(&after)
			if taken := after.TotalAlloc - before.TotalAlloc; taken >= 1<<26 || err != nil && !errors.Is(err, syscall.EINVAL) {
				t.Errorf("%s = %d took %d bytes: %v", field.Name, size, taken, err)
			}
		}
	}
	nettest.Check(t, listen(dgram.Config{Path: dgram.PathKernel, Endpoints: attach.MaxEndpoints}))
	if listen(dgram.Config{Path: dgram.PathKernel, Endpoints: attach.MaxEndpoints + 1}) == nil {
		t.Error("the library takes more endpoints than attach does")
	}
}
