// Recipes that take built-in names. A registration lasts for the program, so these cases have one of their
// own.
#include "optx/config.hpp"
#include "optx/schedules.hpp"
#include "optx/transforms/scale.hpp"
#include "support/catch.hpp"

using namespace optx;

TEST_CASE("a user's schedule wins over a built-in transformation, and over a key of Model Garden files") {
  for (const std::string name : {"fromage", "warmup"}) {
    register_schedule(name, [](const RecipeArguments& arguments) {
      return constant_schedule(arguments.get<double>("of"));
    });
    CHECK(build_learning_rate(parse_config(name + ": {of: 3}").resolved())(0) == 3);
    CHECK(build_learning_rate(parse_config("sgd: {learning_rate: {" + name + ": {of: 4}}}"))(0) == 4);
    CHECK_REFUSED(build_optimizer(parse_config(name + ": {of: 3}")), "that of a schedule");
  }
  CHECK_NOTHROW(build_optimizer(parse_config("chain: [fromage: {learning_rate: 1}]")));
}

TEST_CASE("a user's transformation wins over a built-in schedule") {
  const auto triple = [](const RecipeArguments&) -> GradientTransformation { return scale(3); };
  register_transformation("sgdr_schedule", triple);
  const GradientTransformation tx = build_optimizer(parse_config("sgdr_schedule").resolved());
  const Tree one(1.0);
  CHECK(tx.update(one, tx.init(one)).first == Tree(3.0));
  CHECK_REFUSED(
      register_schedule("sgdr_schedule", [](const RecipeArguments&) { return constant_schedule(1); }),
      "in use");
}

TEST_CASE("a user's function replaces a built-in one of its kind") {
  register_transformation("zero_nans",
                          [](const RecipeArguments&) -> GradientTransformation { return scale(2); });
  const GradientTransformation tx = build_optimizer(parse_config("chain: [zero_nans]"));
  const Tree one(1.0);
  CHECK(tx.update(one, tx.init(one)).first == Tree(2.0));

  register_schedule("cosine_decay", [](const RecipeArguments&) { return constant_schedule(5); });
  CHECK(build_learning_rate(parse_config("sgd: {learning_rate: {cosine_decay: {}}}"))(9) == 5);
}
