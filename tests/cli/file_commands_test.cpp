#include <cmath>

#include "cli/command.hpp"
#include "io/files.hpp"
#include "optx/checkpoint.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/factored.hpp"

namespace optx::test {
namespace {

TEST_CASE("inspect lists a file and verifies it") {
  const Folder folder;
  const Tree params{{"größe", std::vector<double>{3e200, 4e200}},
                    {"w\x1b", Tensor(Shape{2, 2}, std::vector<float>{3, NAN, -INFINITY, 4})}};
  save_checkpoint(folder.path() / "run", params, EmptyState{}, {.metadata = {{"note", "a\nb"}}});
  const Outcome sound = run_optx(folder, "inspect run");
  CHECK(sound.succeeded);
  CHECK(sound.out ==
        "tensor        dtype  shape     norm  non-finite\n"
        "params/größe  f64    [2]     5e+200           0\n"
        "params/w\\x1b  f32    [2, 2]       5           2\n"
        "\ntensors: 2\nbytes: 32\ncheckpoint: format 2\nmetadata:\n  note: a\\nb\nchecksums: ok\n");

  flip_last_bit(folder.path() / "run");
  const Outcome damaged = run_optx(folder, "inspect run");
  CHECK(!damaged.succeeded);
  check_mentions(damaged.out, {"5e+200", "damaged", "checksums: failed"});
  check_mentions(damaged.err, {"params/w", "checksum"});

  folder.write("packed", safetensors(R"({"q":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}})", "x"));
  check_mentions(run_optx(folder, "inspect packed").out, {"F4", "checksums: none"});
}

TEST_CASE("remap changes the named tensors and copies the rest") {
  const Folder folder;
  const Tree rest{{"a.b", std::vector<bool>{true, false}}, {"list", Tree::list({7})}};
  save_tree(folder.path() / "old", Tree{{"w", counting({5, 16})}, {"bias", counting({4}, 1)}, {"rest", rest}},
            {.metadata = {{"format", "pt"}}});
  folder.write("old.txt", "zero\none\ntwo\nthree\n");
  folder.write("new.txt", "zero\none\ntwo\nthree\nfour\n");
  folder.write("old.vocab", "knitting\t0\neminem\t-1\nMISSING\t-2\n");
  folder.write("columns", R"({"MISSING": 0, "knitting": 1, "flask": 2, "eminem": 3})");
  const std::string rows = " --old-row-vocab=old.txt --new-row-vocab=new.txt ";
  const std::string columns = "--old-col-vocab=old.vocab --new-col-vocab=columns ";

  const Outcome outcome = run_optx(folder, "remap old new --tensor=w" + rows + columns +
                                               "--old-row-vocab-size=4 --old-col-vocab-size=3 "
                                               "--new-col-vocab-format=json --new-row-vocab-offset=1 "
                                               "--num-row-oov-buckets=1 --num-col-oov-buckets=1 --fill=42");
  CHECK(outcome.out ==
        "w: [5, 16] -> [5, 5]\n  row tokens: 3 kept, 1 new, 1 dropped\n  column tokens: 3 kept, 1 new, 0 "
        "dropped\n");
  std::vector<float> expected{18, 16, 42, 17, 42, 34, 32, 42, 33, 42, 50, 48, 42, 49, 42};
  expected.resize(25, 42);
  CHECK(load_tree(folder.path() / "new") ==
        Tree{{"w", Tensor(Shape{5, 5}, expected)}, {"bias", counting({4}, 1)}, {"rest", rest}});
  CHECK(load_metadata(folder.path() / "new") == Metadata{{"format", "pt"}});

  const auto in_place = run_optx(folder, "remap new new --tensor=bias --fill=mean" + rows);
  std::vector<float> bias{1, 2, 3, 4, 2.5};
#ifdef _WIN32
  // Wine cannot rename over a file that is being read, so there the old one must stay.
  if (!in_place.succeeded) check_mentions(in_place.err, {"use a new name"}), bias.pop_back();
#else
  CHECK(in_place.succeeded);
#endif
  CHECK(load_tree(folder.path() / "new")["bias"] == Tree(bias));

  folder.write("holes.json", R"({"zero": 0, "four": 4})");
  const std::string before = read_text(folder.path() / "new");
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"--tensor=w", "got none"},
      {"--tensor=v" + rows, "no tensor 'v'"},
      {"--tensor=w " + columns, "got JSON"},
      {"--tensor=bias --num-col-oov-buckets=1" + rows, "expected columns"},
      {"--tensor=w --num-rows-to-load=1.5" + rows, "whole number"},
      {"--tensor=w --old-row-vocab-size=0" + rows, "old_row_vocab_size"},
      {"--tensor=w --old-row-vocab-size=5" + rows, "at most 4"},
      {"--tensor=w" + rows, "5 rows, got 4 in the old vocabulary 'old.txt'"},
      {"--tensor=w" + rows, "--old-row-vocab-size=4 to drop the other rows as padding"},
      {"--tensor=w --old-row-vocab=holes.json --new-row-vocab=new.txt", "--old-row-vocab-size=5"},
      {"--tensor=w --new-col-vocab-format=json " + columns, "--old-col-vocab-size=3"},
      {"--tensor=w --new-col-vocab-format=json --old-col-vocab-size=4 " + columns, "at most 3"},
      {"--tensor=w --fill=0,5" + rows, "--fill"}};
  for (const auto& [flags, message] : mistakes) {
    const Outcome refused = run_optx(folder, "remap old new " + flags);
    CHECK(!refused.succeeded);
    check_mentions(refused.err, {message});
  }
  CHECK(read_text(folder.path() / "new") == before);
}

TEST_CASE("remap reads each tokenizer's files, and refuses those without a token in common") {
  const Folder folder;
  save_tree(folder.path() / "old", Tree{{"w", counting({4}, 1)}});
  folder.write("vocab.txt", "cat\n\n##s\ncat\n");
  folder.write("pieces.vocab", "s\t0\n▁cat\t-1\n");
  folder.write("other.txt", "dog\n");
  const auto values = [&] { return load_tree(folder.path() / "new")["w"].tensor().to_vector(); };
  std::string command = "remap old new --tensor=w --old-row-vocab=vocab.txt ";
  check_mentions(run_optx(folder, command + "--new-row-vocab=other.txt").err, {"line 2", "format 'bert'"});

  command += "--old-row-vocab-format=bert ";
  const Outcome kept = run_optx(folder, command + "--new-row-vocab=pieces.vocab");
  check_mentions(kept.out, {"2 kept, 0 new, 1 dropped (from wordpiece to sentencepiece spelling)"});
  CHECK(kept.err.empty());
  CHECK(values() == std::vector<double>{3, 4});

  run_optx(folder, command + "--new-row-vocab=pieces.vocab --new-row-vocab-spelling=bytes");
  CHECK(values() == std::vector<double>{3, 0});

  const std::string before = read_text(folder.path() / "old");
  const Outcome none =
      run_optx(folder, replaced(command, "old new", "old old") + "--new-row-vocab=other.txt");
  CHECK((!none.succeeded && read_text(folder.path() / "old") == before));
  check_mentions(none.err, {"'w'", "no token in common"});

  folder.write("longer.txt", "cat\ndog\n");
  CHECK(run_optx(folder, command + "--new-row-vocab=longer.txt --new-row-vocab-offset=1 --fill=7").succeeded);
  CHECK(values() == std::vector<double>{7});
}

TEST_CASE("remap does not leave a checkpoint's moments in the old order") {
  const Folder folder;
  const Tree old{{"head", {{"w", counting({2, 1})}}}, {"w", counting({2, 1}, 1)}};
  save_checkpoint(folder.path() / "old", old, adam(0.1).init(old));
  folder.write("old.txt", "a\nb\n");
  folder.write("new.txt", "b\na\n");
  const std::string command = "remap old new --old-row-vocab=old.txt --tensor=params/w --new-row-vocab=";
  const Outcome refused = run_optx(folder, command + "new.txt");
  CHECK(!refused.succeeded);
  check_mentions(refused.err, {"in 'state/0/mu/w', 'state/0/nu/w';", "--tensor"});
  CHECK(run_optx(folder, command + "new.txt --tensor=state/0/mu/w --tensor=state/0/nu/w").succeeded);
  CHECK(run_optx(folder, command + "old.txt").succeeded);
}

TEST_CASE("remap refuses a state whose shapes do not tell where its rows are") {
  const Folder folder;
  const Tree old{{"w", counting({2, 2}, 1)}};
  const GradientTransformation tx = adafactor(0.1, {.min_dim_size_to_factor = 2});
  save_checkpoint(folder.path() / "old", old, tx.update(old, tx.init(old), old).second);
  folder.write("old.txt", "a\nb\n");
  folder.write("new.txt", "b\na\n");
  const Outcome refused =
      run_optx(folder,
               "remap old new --old-row-vocab=old.txt --new-row-vocab=new.txt --tensor=params/w "
               "--tensor=state/0/v_row/w --tensor=state/0/v_col/w");
  CHECK(!refused.succeeded);
  check_mentions(refused.err, {"'state/0/v_col/w'", "warm_start_state"});
}

TEST_CASE("a remapped checkpoint restores") {
  const Folder folder;
  const Tree old{{"w", counting({2, 1}, 1)}};
  save_checkpoint(folder.path() / "old", old, adam(0.1).init(old));
  folder.write("old.txt", "a\nb\n");
  folder.write("new.txt", "b\nx\na\n");
  const std::string command =
      "remap old new --old-row-vocab=old.txt --new-row-vocab=new.txt --tensor=params/w";
  check_mentions(run_optx(folder, command).err, {"warning", "'state/0/mu/w', 'state/0/nu/w'"});
  CHECK(run_optx(folder, command + " --tensor=state/0/mu/w --tensor=state/0/nu/w").err.empty());
  Tree params{{"w", counting({3, 1})}};
  State state = adam(0.1).init(params);
  restore_checkpoint(folder.path() / "new", params, state);
  CHECK(params["w"].tensor().to_vector() == std::vector<double>{2, 0, 1});
}

}  // namespace
}  // namespace optx::test
