#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

#include "config/reference.hpp"
#include "minimize/problems.hpp"
#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using Status = MinimizeStatus;

ValueAndGrad objective_of(const Problem& problem) {
  return [problem](const TreeView& x, const TreeRef& grad) {
    return problem(x.tensor().values<double>().data(), grad.tensor().values<double>().data());
  };
}

ValueAndGrad rosenbrock() { return objective_of(standard_problems()[0]); }

/// Half the squared distance to 3 in every value.
double bowl(const TreeView& x, const TreeRef& grad) {
  const Tree offset = add(state_like(x, -3, DType::f64), x);
  grad.copy_from(offset);
  return dot(offset, offset) / 2;
}

double value_at(const ValueAndGrad& objective, const TreeView& x) {
  Tree grad = zeros_like(x);
  return objective(x, grad);
}

TEST_CASE("minimize solves what SciPy's L-BFGS-B solves, in about as many evaluations", "[recorded]") {
  const std::vector<Problem> problems = standard_problems();
  const detail::ConfigNode file = read_reference("minimize.json");
  const std::span<const detail::ConfigNode> cases = file.find("cases")->children();
  REQUIRE(cases.size() == 2 * problems.size());
  double log_of_ratios = 0;
  std::string table;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Problem& problem = problems[i / 2];
    CAPTURE(problem.name, i % 2);
    REQUIRE(cases[i].find("name")->text == problem.name);
    const auto number = [&](const char* key) { return std::stod(cases[i].find(key)->text); };
    Values x = problem.start, lower(x.size(), -HUGE_VAL), upper(x.size(), HUGE_VAL);
    std::size_t j = 0;
    for (const detail::ConfigNode& pair : cases[i].find("bounds")->children()) {
      lower[j] = pair.children()[0].number().value_or(-HUGE_VAL);
      upper[j++] = pair.children()[1].number().value_or(HUGE_VAL);
    }
    std::int64_t calls = 0, outside = 0;
    const ValueAndGrad watched = [&](const TreeView& point, const TreeRef& grad) {
      ++calls;
      outside += projection_box(point, lower, upper) == point ? 0 : 1;
      return objective_of(problem)(point, grad);
    };
    const MinimizeResult result = minimize(watched, x, {.lower = lower, .upper = upper});
    CHECK((outside == 0 && calls == result.evaluations));
    CHECK(result.value == value_at(objective_of(problem), x));
    const auto solves = [&](double value) {
      return value <= number("minimum") + 1e-5 * std::max(number("minimum"), 1.0);
    };
    CAPTURE(result.value, result.message);
    CHECK((solves(result.value) || !solves(number("value"))));
    log_of_ratios += std::log(static_cast<double>(calls) / number("evaluations"));
    const auto cell = [&](double evaluations, double value) {
      return fmt::format(" {}{} |", evaluations, solves(value) ? "" : "*");
    };
    table += (i % 2 == 0 ? "\n| " + problem.name + " |" : "") +
             cell(static_cast<double>(calls), result.value) + cell(number("evaluations"), number("value"));
  }
  const double ratio = std::exp(log_of_ratios / static_cast<double>(cases.size()));
  CHECK(ratio <= 1.2);
  if (std::getenv("OPTX_PRINT_TABLE") != nullptr) fmt::print("{}\n\ngeometric mean {:.2f}\n", table, ratio);
}

TEST_CASE("minimize says why it stopped, and leaves the best point") {
  const auto ends = [](const MinimizeOptions& options, Status status) {
    Values x{-1.2, 1};
    double least = INFINITY;
    const ValueAndGrad watched = [&](const TreeView& point, const TreeRef& grad) {
      const double value = rosenbrock()(point, grad);
      least = std::min(least, value);
      return value;
    };
    const MinimizeResult result = minimize(watched, x, options);
    CHECK(to_string(result.status) == to_string(status));
    CHECK((result.value == least && value_at(rosenbrock(), x) == least));
    return result;
  };
  CHECK(ends({.value_tolerance = 0}, Status::converged).gradient_norm <= 1e-5);
  check_mentions(ends({.gradient_tolerance = 0}, Status::converged).message, {"value_tolerance"});
  CHECK(ends({.max_steps = 3}, Status::out_of_steps).steps == 3);
  CHECK(ends({.max_steps = 0}, Status::out_of_steps).evaluations == 1);
  CHECK(ends({.max_evaluations = 2}, Status::out_of_evaluations).evaluations == 2);
  const auto third = [](const MinimizeProgress& now) {
    CHECK(value_at(rosenbrock(), now.params) == now.value);
    return now.steps == 3;
  };
  CHECK(ends({.callback = third}, Status::stopped).steps == 3);
  CHECK(ends({.optimizer = lbfgs()}, Status::converged).evaluations < 100);
  CHECK(ends({.max_evaluations = 7, .optimizer = lbfgs()}, Status::out_of_evaluations).evaluations == 7);
  CHECK(ends({.optimizer = multi_steps(adam(0.05), 3)}, Status::converged).value < 1e-4);
  CHECK(ends({.optimizer = set_to_zero()}, Status::no_progress).evaluations == 1);
  ends({.optimizer = sgd(1)}, Status::not_finite);
}

TEST_CASE("a NaN, a wrong gradient or an exception ends a fit at its best point") {
  Tree x{{"a", vec({0}, DType::f64)}, {"b", vec({0, 0}, DType::f64)}};
  const Tree start = x;
  const auto spoilt = [&](int from_call, const std::function<void(const TreeRef&)>& spoil) {
    return ValueAndGrad([=, calls = 0](const TreeView& point, const TreeRef& grad) mutable {
      const double value = bowl(point, grad);
      if (++calls >= from_call) spoil(grad);
      return value;
    });
  };
  for (const int call : {1, 2}) {
    const MinimizeResult result = minimize(spoilt(call,
                                                  [](const TreeRef& grad) {
                                                    grad["b"].copy_from(vec({0, NAN}));
                                                  }),
                                           x);
    CHECK((result.status == Status::not_finite && result.evaluations <= 50 && x == start));
    check_mentions(result.message, {"gradient", "nan", "value 1 of 'b'"});
  }
  const MinimizeResult uphill =
      minimize(spoilt(1, [](const TreeRef& grad) { grad.copy_from(scale(grad, -1)); }), x);
  CHECK((uphill.status == Status::no_progress && uphill.evaluations <= 50 && x == start));
  CHECK_THROWS_AS(minimize(spoilt(2, [](const TreeRef&) { throw std::range_error("mine"); }), x),
                  std::range_error);
  CHECK(x == start);

  // Its first step leaves the domain by a factor of a million.
  Values narrow{5e-7};
  const ValueAndGrad barrier = [](const TreeView& point, const TreeRef& grad) {
    const double v = point.tensor().item();
    grad.copy_from(Values{1e7 - 1 / v});
    return 1e7 * v - std::log(v);
  };
  CHECK(minimize(barrier, narrow).status == Status::converged);
  CHECK(narrow[0] == Approx(1e-7).epsilon(1e-3).margin(0));
}

TEST_CASE("bounds hold for every dtype, shape of bound and optimizer") {
  const std::optional<GradientTransformation> optimizer =
      GENERATE(std::optional<GradientTransformation>(), std::optional<GradientTransformation>(sgd(0.5)),
               std::optional<GradientTransformation>(lbfgs()));
  Tree x{
      {"free", vec({0}, DType::f64)}, {"half", vec({9}, DType::bf16)}, {"pair", vec({0, 0})}, {"steps", 7}};
  const Tree upper{{"free", absent}, {"half", 1.007}, {"pair", Values{0.1, INFINITY}}, {"steps", absent}};
  const ValueAndGrad watched = [](const TreeView& point, const TreeRef& grad) {
    CHECK((flat(point["half"])[0] <= 1.007 && flat(point["pair"])[0] <= 0.1));
    return bowl(point, grad);
  };
  const MinimizeResult result = minimize(watched, x, {.lower = -1, .upper = upper, .optimizer = optimizer});
  CHECK(to_string(result.status) == "converged");
  check_values(x, {3, 1, 0.1, 3, 7}, 1e-4);

  Values fixed{0, 0};
  CHECK(minimize(bowl, fixed, {.lower = 2, .upper = 2}).evaluations == 1);
  CHECK(fixed == Values{2, 2});
}

TEST_CASE("minimize refuses bad arguments, and changes nothing") {
  Tree x{{"w", vec({5, 5})}};
  CHECK_REFUSED(minimize(bowl, x, {.lower = 1, .upper = Tree{{"w", vec({2, 0})}}}), "value 1 of 'w'",
                "1 and 0");
  CHECK_REFUSED(minimize(bowl, x, {.lower = NAN}), "lower", "nan");
  CHECK_REFUSED(minimize(bowl, x, {.lower = 0.1, .upper = 0.1}), "f32 between the bounds");
  CHECK_REFUSED(minimize(bowl, x, {.upper = Tree{{"v", 1}}}), "upper", "'v'");
  CHECK_REFUSED(minimize(bowl, x, {.upper = Tree{{"w", vec({1})}}}), "upper", "[2]", "[1]");
  CHECK_REFUSED(minimize(bowl, x, {.gradient_tolerance = -1}), "minimize: gradient_tolerance");
  CHECK_REFUSED(minimize(bowl, x, {.max_evaluations = 0}), "max_evaluations");
  CHECK_REFUSED(minimize({}, x), "value_and_grad");
  CHECK(flat(x) == Values{5, 5});
}

}  // namespace
}  // namespace optx::test
