package ingest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/data/ingest/record"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
)

// recordFormat stands for rows that a tokenizer reads. Only the options that it accepts are set.
var recordFormat = format{
	noun: "rows that a tokenizer reads",
	options: "context charset delimiter skip_lines ignore label prompt completion text train_on chat_template " +
		"packing unseen_classes label_kind join",
}

// descriptionFiles lists the JSON files that Hugging Face's libraries save beside a dataset's rows.
var descriptionFiles = []string{"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}

// ReadRecords calls visit with each row of a source of JSON Lines, JSON, CSV or Parquet files, for a language model.
// The training rows come first, and each file's rows come in order. ReadRecords stores nothing, so c.Put may be nil.
// The options validation and packing are left to the caller.
func ReadRecords(ctx context.Context, c Config, visit func(dataset.Split, record.Record) error) error {
	r := newReading(ctx, c)
	defer r.files.Close()
	if err := CheckOptions(r.Spec); err != nil {
		return err
	} else if err := recordFormat.checkOptions(r.Spec); err != nil {
		return err
	} else if r.Spec.Format != nil || r.Spec.Test != nil {
		return fmt.Errorf("neither format nor test applies to %s; remove it", recordFormat.noun)
	}
	files, err := r.list()
	if err == nil {
		err = r.eachRecord(files, visit)
	}
	if err != nil {
		return locate(withoutSecrets(r.Spec.GetSource()), files, err)
	}
	return nil
}

func (r *reading) eachRecord(files []unpack.File, visit func(dataset.Split, record.Record) error) error {
	files, err := r.recordFiles(files)
	if err != nil {
		return err
	}
	splits, err := r.bySplit(files)
	if err != nil {
		return err
	}
	r.noteParts(splits)
	var done int64
	for split, files := range splits {
		last := done + int64(r.Spec.GetMaxRows()) // With max_rows, the split ends when done reaches this count.
		for _, f := range files {
			before := done
			err := record.Each(f, r.Spec, func(row record.Record) error {
				done++
				if err := r.step("rows read", done, 0); err != nil {
					return err
				}
				if err := visit(dataset.Split(split), row); err != nil || done != last {
					return err
				}
				return errEnoughRows
			})
			if errors.Is(err, errEnoughRows) {
				r.noteCut(dataset.Split(split))
				break
			}
			if err != nil {
				return err
			} else if done == before {
				return fmt.Errorf("%s has no rows", f.Name)
			}
		}
	}
	return nil
}

// recordFiles returns those of a source's files that hold rows. If the source is an archive, they are the files in it.
func (r *reading) recordFiles(files []unpack.File) ([]unpack.File, error) {
	if len(files) == 1 {
		head, err := files[0].Head()
		if err == nil && unpack.IsArchive(head) {
			r.lone = false
			files, err = files[0].Entries()
		}
		if err != nil {
			return nil, err
		}
	}
	all := files
	if r.Spec.File != nil {
		files = choose(files, r.Spec.GetFile())
		if len(files) == 0 {
			return nil, fmt.Errorf("file is %q, and the source has no such file or folder; it holds %s",
				r.Spec.GetFile(), listFiles(all))
		}
	}
	if len(files) == 1 && (r.lone || r.Spec.File != nil) {
		return files, nil
	}
	kept := filter(files, func(f unpack.File) bool {
		return record.HasExtension(f) && !slices.Contains(descriptionFiles, f.Base())
	})
	if len(kept) == 0 {
		return nil, fmt.Errorf("the source has no JSON Lines, JSON, CSV or Parquet file; it holds %s", listFiles(files))
	}
	others := filter(files, func(f unpack.File) bool {
		return !record.HasExtension(f) && !documentName.MatchString(f.Base())
	})
	if len(others) > 0 {
		r.note("these files are not JSON Lines, JSON, CSV or Parquet, and are left out: %s", listFiles(others))
	}
	return kept, nil
}
