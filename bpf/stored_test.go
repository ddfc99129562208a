package bpf

import (
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

// storedFolder is an interface's folder, as recorded from the build that introduced its
// layout. A recording never changes: a new layout gets a file of its own.
type storedFolder struct {
	Version uint32
	Folder  string // a format for the namespace's cookie and the interface's index
	Link    string
	Sockets int
	Maps    map[string]storedMap
}

type storedMap struct {
	Type                                  ebpf.MapType
	KeySize, ValueSize, MaxEntries, Flags uint32
	Key, Value                            string     // as layoutOf gives them
	Inner                                 *storedMap `json:",omitzero"`
}

func (m *storedMap) spec() *ebpf.MapSpec {
	if m == nil {
		return nil
	}
	return &ebpf.MapSpec{
		Type: m.Type, KeySize: m.KeySize, ValueSize: m.ValueSize, MaxEntries: m.MaxEntries, Flags: m.Flags,
		InnerMap: m.Inner.spec(),
	}
}

// layoutOf gives a type's size, or a struct's fields as name@offset:layout.
func layoutOf(t *testing.T, typ btf.Type) string {
	if typ == nil {
		return ""
	}
	s, ok := btf.As[*btf.Struct](typ)
	if !ok {
		size, err := btf.Sizeof(typ)
		nettest.Check(t, err)
		return fmt.Sprint(size)
	}
	var fields []string
	for _, m := range s.Members {
		fields = append(fields, fmt.Sprintf("%s@%d:%s", m.Name, m.Offset.Bytes(), layoutOf(t, m.Type)))
	}
	return "{" + strings.Join(fields, " ") + "}"
}

// The test binary also runs alone, in a VM.
//
//go:embed testdata/layout*.json
var recordings embed.FS

func readStored(t *testing.T, version uint32) (f storedFolder) {
	t.Helper()
	data, err := recordings.ReadFile(fmt.Sprintf("testdata/layout%d.json", version))
	nettest.Check(t, err)
	nettest.Check(t, json.Unmarshal(data, &f))
	return f
}

// pin makes the folder below dir, around a program that passes everything.
func (f storedFolder) pin(t *testing.T, l *testenv.Link, dir string) (folder string) {
	cookie := nettest.In(t, l.Host, func() (uint64, error) {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		return unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	})
	folder = filepath.Join(dir, fmt.Sprintf(f.Folder, cookie, l.Index))
	nettest.Check(t, os.Mkdir(folder, 0o700))
	opts := link.XDPOptions{Program: nettest.PassAll(t), Interface: l.Index}
	attached := nettest.In(t, l.Host, func() (link.Link, error) { return link.AttachXDP(opts) })
	nettest.Check(t, attached.Pin(filepath.Join(folder, f.Link)))
	nettest.Check(t, attached.Close())
	for name, stored := range f.Maps {
		m, err := ebpf.NewMap(stored.spec())
		nettest.Check(t, err)
		if name == "state" {
			nettest.Check(t, m.Put(uint32(0), [4]uint32{f.Version, nettest.ProgramID(t, l)}))
		}
		nettest.Check(t, m.Pin(filepath.Join(folder, name)))
		nettest.Check(t, m.Close())
	}
	return folder
}

func pinnedLinkID(t *testing.T, path string) link.ID {
	l, err := link.LoadPinnedLink(path, nil)
	nettest.Check(t, err)
	defer l.Close()
	info, err := l.Info()
	nettest.Check(t, err)
	return info.ID
}

// A folder of today's layout keeps its program, and one of another gets today's on the
// same link. Neither is detached, which could reset the interface.
func TestStoredFoldersOpen(t *testing.T) {
	for version := uint32(1); version <= layoutVersion; version++ {
		t.Run(fmt.Sprint("layout", version), func(t *testing.T) {
			_, dir := nettest.BPFFS(t)
			l := nettest.Pair(t, testenv.Options{}).A
			stored := readStored(t, version)
			linkPath := filepath.Join(stored.pin(t, l, dir), stored.Link)
			linkID := pinnedLinkID(t, linkPath)
			programID := nettest.ProgramID(t, l)

			p := nettest.In(t, l.Host, func() (*Program, error) { return LoadPinned(dir, l.Index, stored.Sockets) })
			defer func() { nettest.Check(t, p.Close()) }()
			if !nettest.In(t, l.Host, p.Attached) || pinnedLinkID(t, linkPath) != linkID {
				t.Error("the link is no longer the one that was pinned")
			}
			if kept := nettest.ProgramID(t, l) == programID; kept != (version == layoutVersion) {
				t.Errorf("under layout %d, the program was kept: %v", layoutVersion, kept)
			}
			nettest.Check(t, p.Register(socketAt, xdpSocket(t)))
			nettest.Check(t, p.Steer(rule(local4, 0)))
		})
	}
}

// describeFolder records the folder that today's code pins.
func describeFolder(t *testing.T, sockets int) storedFolder {
	_, dir := nettest.BPFFS(t)
	pinned(t, nettest.Pair(t, testenv.Options{}).A, dir, sockets)
	specs, err := loadSteer()
	nettest.Check(t, err)
	f := storedFolder{Version: layoutVersion, Folder: "net%d-if%d", Link: "link", Sockets: sockets, Maps: map[string]storedMap{}}
	for _, path := range pins(t, dir, "*") {
		name := filepath.Base(path)
		if name == f.Link {
			continue
		}
		m, err := ebpf.LoadPinnedMap(path, nil)
		nettest.Check(t, err)
		stored := storedMap{Type: m.Type(), KeySize: m.KeySize(), ValueSize: m.ValueSize(), MaxEntries: m.MaxEntries(), Flags: m.Flags()}
		nettest.Check(t, m.Close())
		if spec := specs.Maps[name]; spec != nil {
			stored.Key = layoutOf(t, spec.Key)
			stored.Value = layoutOf(t, spec.Value)
			if in := spec.InnerMap; in != nil {
				stored.Inner = &storedMap{Type: in.Type, KeySize: in.KeySize, ValueSize: in.ValueSize, MaxEntries: in.MaxEntries, Flags: in.Flags}
			}
		}
		f.Maps[name] = stored
	}
	return f
}

// If this fails, raise layoutVersion, store what it then prints, and change docs/pinning.md.
func TestTodaysFolderIsAsStored(t *testing.T) {
	today := describeFolder(t, 4)
	text, err := json.Marshal(today)
	nettest.Check(t, err)
	t.Logf("testdata/layout%d.json would be: %s", layoutVersion, text)
	if !reflect.DeepEqual(today, readStored(t, layoutVersion)) {
		t.Error("the layout has changed, and its version has not")
	}
}
