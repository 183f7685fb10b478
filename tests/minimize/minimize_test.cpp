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

/// One of the standard problems, with or without bounds.
struct Fit {
  Fit(Problem own, const detail::ConfigNode& recorded)
      : problem(std::move(own)), minimum(std::stod(recorded.find("minimum")->text)) {
    REQUIRE(recorded.find("name")->text == problem.name);
    std::size_t i = 0;
    for (const detail::ConfigNode& pair : recorded.find("bounds")->children()) {
      lower[i] = pair.children()[0].number().value_or(-HUGE_VAL);
      upper[i++] = pair.children()[1].number().value_or(HUGE_VAL);
    }
  }

  /// Relative, unless the minimum is 0.
  double error_of(double value) const { return (value - minimum) / (minimum == 0 ? 1 : minimum); }

  Problem problem;
  double minimum;
  Values lower = Values(problem.start.size(), -HUGE_VAL);
  Values upper = Values(problem.start.size(), HUGE_VAL);
};

void for_each_fit(const std::function<void(const Fit&, const detail::ConfigNode&)>& visit) {
  const std::vector<Problem> problems = standard_problems();
  const detail::ConfigNode file = read_reference("minimize.json");
  const std::span<const detail::ConfigNode> cases = file.find("cases")->children();
  REQUIRE(cases.size() == 2 * problems.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    CAPTURE(problems[i / 2].name, i % 2);
    visit(Fit(problems[i / 2], cases[i]), cases[i]);
  }
}

/// factor f(x / unit) + shift.
ValueAndGrad rescaled(const ValueAndGrad& objective, double factor, double shift = 0, double unit = 1) {
  return [=](const TreeView& x, const TreeRef& grad) {
    Tree slopes = state_like(x, 0, DType::f64);
    const double value = objective(scale(cast(x, DType::f64), 1 / unit), slopes);
    grad.copy_from(scale(slopes, factor / unit));
    return factor * value + shift;
  };
}

void check_converged(const MinimizeResult& result) {
  CAPTURE(result.message, result.evaluations);
  CHECK(to_string(result.status) == "converged");
}

TEST_CASE("minimize solves the standard problems, in about as many evaluations as SciPy", "[recorded]") {
  double log_of_ratios = 0;
  int number = 0, compared = 0;
  std::string table;
  for_each_fit([&](const Fit& fit, const detail::ConfigNode& scipy) {
    std::int64_t calls = 0, outside = 0;
    const ValueAndGrad watched = [&](const TreeView& point, const TreeRef& grad) {
      ++calls;
      outside += projection_box(point, fit.lower, fit.upper) == point ? 0 : 1;
      return objective_of(fit.problem)(point, grad);
    };
    Values x = fit.problem.start;
    const MinimizeResult result = minimize(watched, x, {.lower = fit.lower, .upper = fit.upper});
    check_converged(result);
    CHECK((outside == 0 && calls == result.evaluations));
    CHECK(result.value == value_at(objective_of(fit.problem), x));
    CHECK(std::abs(fit.error_of(result.value)) <= 1e-8);

    const Values counts = numbers(scipy.find("evaluations"));
    const double digits = -std::log10(std::max(fit.error_of(result.value), 0.0));
    const double theirs =
        counts[static_cast<std::size_t>(std::clamp(digits, 0.0, static_cast<double>(counts.size() - 1)))];
    log_of_ratios += theirs > 0 ? std::log(static_cast<double>(calls) / theirs) : 0;
    compared += theirs > 0 ? 1 : 0;
    table += number++ % 2 == 0 ? "\n| " + fit.problem.name + " |" : "";
    table += fmt::format(" {} | {}{} |", calls, theirs > 0 ? fmt::format("{}", theirs) : "never",
                         fit.error_of(std::stod(scipy.find("value")->text)) > 1e-5 ? "\\*" : "");
  });
  const double ratio = std::exp(log_of_ratios / compared);
  CHECK(ratio <= 1.2);
  if (std::getenv("OPTX_PRINT_TABLE") != nullptr) fmt::print("{}\n\ngeometric mean {:.2f}\n", table, ratio);
}

TEST_CASE("the standard problems are solved in any units") {
  const auto [factor, shift, unit] = GENERATE(table<double, double, double>(
      {{1e-12, 0, 1}, {1e12, 0, 1}, {1, 1e9, 1}, {1, 0, 0x1p-30}, {1, 0, 0x1p30}}));
  CAPTURE(factor, shift, unit);
  for_each_fit([factor = factor, shift = shift, unit = unit](const Fit& fit, const detail::ConfigNode&) {
    Tree x = scale(fit.problem.start, unit);
    const ValueAndGrad plain = objective_of(fit.problem);
    check_converged(minimize(rescaled(plain, factor, shift, unit), x,
                             {.lower = scale(fit.lower, unit), .upper = scale(fit.upper, unit)}));
    // Another first step may lead to another minimum. SciPy finds this one too, from (0.6, 0.3, 0.6, 0.3).
    if (fit.problem.name == "Wood" && std::abs(value_at(plain, scale(x, 1 / unit)) - 13.8480871555) < 1e-6)
      return;
    CHECK(fit.error_of(value_at(plain, scale(x, 1 / unit)) - 1e-15 * shift) <= 1e-7);
  });
}

TEST_CASE("an easy fit converges with any method, dtype and scale, and also from its minimum") {
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const double factor = GENERATE(1e-12, 1.0, 1e12);
  const double shift = GENERATE(0.0, 1e9);
  const Values minimum = GENERATE(Values{0, 0}, Values{0.3, -2});
  const ValueAndGrad coupled = [&](const TreeView& x, const TreeRef& grad) {
    const double a = flat(x)[0] - minimum[0], b = flat(x)[1] - minimum[1];
    grad.copy_from(Values{2 * a + b, a + 3 * b});
    return a * a + a * b + 1.5 * b * b;
  };
  int method = 0;
  for (const std::optional<GradientTransformation>& optimizer :
       std::vector<std::optional<GradientTransformation>>{std::nullopt, lbfgs(), sgd(0.2 / factor),
                                                          adam(0.05, {.eps = 1e-8 * factor})}) {
    Tree x = vec({1, 1}, dtype);
    for (const char* start : {"away", "the minimum"}) {
      CAPTURE(to_string(dtype), factor, shift, minimum, method, start);
      if (method == 1 && dtype == DType::f32 && factor < 1) {
        // The first step of lbfgs() is as short as the gradient, and is lost in rounding.
        CHECK(minimize(rescaled(coupled, factor), x, {.optimizer = optimizer}).status == Status::no_progress);
        break;
      }
      check_converged(minimize(rescaled(coupled, factor, shift * factor), x, {.optimizer = optimizer}));
      CHECK(allclose(x, minimum, 0, 1e-3));
      x = vec(minimum, dtype);
    }
    ++method;
  }
}

TEST_CASE("a fit reaches its minimum from a start of any size") {
  const DType dtype = GENERATE(DType::f64, DType::f32);
  for (const double start : {0.0, 1e-20, 1e8, 1e15}) {
    for (const double minimum : {3.0, 2e8, 1e-6}) {
      CAPTURE(to_string(dtype), start, minimum);
      Tree x = vec({start}, dtype);
      check_converged(minimize(rescaled(bowl, minimum * minimum, 0, minimum / 3), x));
      CHECK(flat(x)[0] == Approx(minimum).epsilon(1e-4).margin(0));
    }
  }
  Values far{1e3, -1e3};
  check_converged(minimize(rosenbrock(), far));
  check_values(far, {1, 1}, 1e-4);
}

TEST_CASE("a maximum or a saddle is no minimum") {
  const std::size_t count = GENERATE(2, 100);
  // The last value has a well at each of -1 and 1, and no slope at 0.
  const ValueAndGrad wells = [](const TreeView& x, const TreeRef& grad) {
    Values slopes = flat(x);
    const double last = std::exchange(slopes.back(), 0);
    const double others = dot(slopes, slopes) / 2;
    slopes.back() = 4 * last * (last * last - 1);
    grad.copy_from(slopes);
    return others + std::pow(last * last - 1, 2);
  };
  Values x(count);
  x[0] = GENERATE(0, 1);
  Values stuck = x;
  CHECK(minimize(wells, stuck, {.max_steps = 500, .optimizer = sgd(0.1)}).status != Status::converged);
  check_converged(minimize(wells, x));
  CHECK(std::abs(x.back()) == Approx(1).epsilon(1e-4));
}

TEST_CASE("a fit goes on past a point of inflection, and off a saddle that is flat along the axes") {
  const ValueAndGrad terrace = [](const TreeView& x, const TreeRef& grad) {
    const double v = flat(x)[0];
    grad.copy_from(Values{12 * v * v * (v + 1)});
    return v * v * v * (3 * v + 4);
  };
  for (Values x : {Values{0}, Values{1}, Values{1.3}}) {
    check_converged(minimize(terrace, x));
    check_values(x, {-1}, 1e-4);
  }
  const ValueAndGrad factors = [](const TreeView& x, const TreeRef& grad) {
    const Values v = flat(x);
    const double error = v[0] * v[1] - 2;
    grad.copy_from(Values{error * v[1], error * v[0]});
    return error * error / 2;
  };
  Values x{0, 0};
  CHECK(minimize(factors, x).value < 1e-12);
}

TEST_CASE("a fit converges when its objective is a long sum in f32") {
  const std::size_t count = GENERATE(5, 50);
  const Values data = flat(uniform({1000, count}, 1));
  const ValueAndGrad logistic = [&](const TreeView& x, const TreeRef& grad) {
    const Values weights = flat(x);
    std::vector<float> slopes(count);
    float total = 0;
    for (std::size_t row = 0; row < data.size(); row += count) {
      const auto margin =
          static_cast<float>(std::inner_product(weights.begin(), weights.end(), &data[row], 0.0));
      total += std::log1p(std::exp(-margin));
      for (std::size_t i = 0; i < count; ++i)
        slopes[i] -= static_cast<float>(data[row + i]) / (1 + std::exp(margin)) / 1000;
    }
    grad.copy_from(slopes);
    return total / 1000.0;
  };
  Tree x = Tensor::zeros(GENERATE(DType::f32, DType::f64), {count});
  const MinimizeResult result = minimize(logistic, x);
  check_converged(result);
  CHECK(result.gradient_norm < 1e-3);
}

TEST_CASE("a fit of many parameters in very different units reaches its minimum") {
  const ValueAndGrad uneven = [](const TreeView& x, const TreeRef& grad) {
    Values slopes = flat(x);
    double value = 1;
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      const double unit = i % 2 == 0 ? 1e-6 : 1e6, error = slopes[i] / unit - 3;
      value += error * error;
      slopes[i] = 2 * error / unit;
    }
    grad.copy_from(slopes);
    return value;
  };
  Values x(600, 1e6);
  for (std::size_t i = 0; i < x.size(); i += 2) x[i] = 1e-6;
  const MinimizeResult result = minimize(uneven, x);
  check_converged(result);
  CHECK((result.value < 1 + 1e-8 && result.evaluations < 200));
}

TEST_CASE("steps that are too short, or a gradient that is never written, do not converge") {
  for (const GradientTransformation& optimizer : {sgd(1e-12), sgd(1e-30), adam(1e-12)}) {
    Values x{1, 1};
    CHECK(minimize(bowl, x, {.max_steps = 500, .optimizer = optimizer}).status != Status::converged);
    check_values(x, {1, 1}, 1e-8);
  }
  const auto forgetful = [](const TreeView& x, const TreeRef&) { return value_at(bowl, x); };
  Values x{1, 1};
  CHECK(minimize(forgetful, x).status == Status::no_progress);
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
    CHECK(value_at(rosenbrock(), x) == result.value);
    // With an optimizer, the points that measure the distance to the minimum are not kept.
    CHECK((result.value == least || options.optimizer));
    return result;
  };
  CHECK(ends({.value_tolerance = 0}, Status::converged).gradient_norm <= 1e-5);
  check_mentions(ends({}, Status::converged).message, {"value_tolerance"});
  check_mentions(ends({.gradient_tolerance = 1e-3}, Status::converged).message, {"gradient_tolerance"});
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
  CHECK(ends({.optimizer = set_to_zero()}, Status::no_progress).value == Approx(24.2));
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
  CAPTURE(uphill.message, uphill.evaluations);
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
