package debian

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// copyModules writes the named modules of tree to dir, each after those that it
// depends on. A name with no file is taken to be built in.
func copyModules(ctx context.Context, tree, dir string, names []string) error {
	pending, err := indexModules(tree)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	written := 0
	var visit func(names []string) error
	visit = func(names []string) error {
		for _, name := range names {
			path, ok := pending[canonical(name)]
			if !ok {
				continue
			}
			delete(pending, canonical(name))
			module, depends, err := readModule(ctx, path)
			if err != nil {
				return fmt.Errorf("module %s: %w", name, err)
			}
			if err := visit(depends); err != nil {
				return err
			}
			written++
			if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%02d-%s.ko", written, name)), module, 0o644); err != nil {
				return err
			}
		}
		return nil
	}
	return visit(names)
}

func indexModules(tree string) (map[string]string, error) {
	paths := map[string]string{}
	return paths, filepath.WalkDir(tree, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name, ok := strings.CutSuffix(strings.TrimSuffix(d.Name(), ".xz"), ".ko"); ok {
			paths[canonical(name)] = path
		}
		return nil
	})
}

func canonical(module string) string { return strings.ReplaceAll(module, "-", "_") }

// readModule takes the dependencies from the module itself: modules.dep is made
// only on installation.
func readModule(ctx context.Context, path string) (module []byte, depends []string, err error) {
	if strings.HasSuffix(path, ".xz") {
		module, err = output(exec.CommandContext(ctx, "xz", "--decompress", "--stdout", path))
	} else {
		module, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, nil, err
	}
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil, fmt.Errorf("%s has no .modinfo", path)
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok {
			depends = strings.Split(list, ",")
		}
	}
	return module, depends, err
}
