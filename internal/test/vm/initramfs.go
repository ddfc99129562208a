package vm

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writeInitramfs packs the programs, given by their names in the guest, and the modules.
func writeInitramfs(path string, programs map[string]string, moduleDir string) error {
	modules, err := os.ReadDir(moduleDir)
	if err != nil {
		return err
	}
	files := maps.Clone(programs)
	for _, m := range modules {
		files["modules/"+m.Name()] = filepath.Join(moduleDir, m.Name())
	}
	archive := appendCPIO(nil, "modules", unix.S_IFDIR|0o755, nil)
	for name, source := range files {
		data, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		archive = appendCPIO(archive, name, unix.S_IFREG|0o755, data)
	}
	return os.WriteFile(path, appendCPIO(archive, "TRAILER!!!", 0, nil), 0o644)
}

// appendCPIO appends an entry in the "newc" format.
func appendCPIO(archive []byte, name string, mode int, data []byte) []byte {
	pad := func(b []byte) []byte { return append(b, make([]byte, -len(b)&3)...) }
	archive = append(archive, "070701"...)
	// inode, mode, uid, gid, links, mtime, size, four device numbers, name size, checksum
	for _, field := range []int{0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		archive = fmt.Appendf(archive, "%08x", field)
	}
	return pad(append(pad(append(archive, name+"\x00"...)), data...))
}
