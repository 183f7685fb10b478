// Sums of squares from Moré, Garbow and Hillstrom 1981 ("Testing Unconstrained Optimization Software"), and
// from the nonlinear regressions of NIST's Statistical Reference Datasets. record_minimize.py gives SciPy the
// same ones.
#pragma once

#include <complex>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace optx::test {

struct Problem {
  using Number = std::complex<double>;
  using Point = std::vector<Number>;

  std::string name;
  std::vector<double> start;
  int residuals;
  /// Number i, from 1.
  std::function<Number(const Point& x, int i)> residual;
  /// The published minimum that this start leads to.
  double minimum = 0;

  /// A tiny imaginary step gives each derivative without any cancellation.
  double operator()(const double* x, double* grad) const {
    constexpr double kStep = 1e-100;
    Number total;
    for (std::size_t j = 0; j < start.size(); ++j) {
      Point moved(x, x + start.size());
      moved[j] += Number(0, kStep);
      total = 0;
      for (int i = 1; i <= residuals; ++i) {
        const Number each = residual(moved, i);
        total += each * each;
      }
      grad[j] = total.imag() / kStep;
    }
    return total.real();
  }
};

inline std::vector<Problem> standard_problems() {
  using Number = Problem::Number;
  using X = const Problem::Point&;
  using Data = std::vector<double>;
  const auto pick = [](int i, const Problem::Point& all) { return all[i - 1]; };
  const auto sum = [](X x, const std::function<Number(Number, double)>& term) {
    Number total = 0;
    for (std::size_t j = 0; j < x.size(); ++j) total += term(x[j], static_cast<double>(j + 1));
    return total;
  };
  const auto fit = [](const char* name, const Data& start, Number (*model)(X, double), const Data& xs,
                      const Data& ys, double minimum) {
    return Problem{name, start, static_cast<int>(ys.size()),
                   [=](X b, int i) { return model(b, xs[i - 1]) - ys[i - 1]; }, minimum};
  };
  const auto counting = [](std::size_t count) {
    Data values(count);
    std::iota(values.begin(), values.end(), 1);
    return values;
  };
  const auto rosenbrock = [](X x, int i) {
    return i % 2 == 1 ? 10.0 * (x[i] - x[i - 1] * x[i - 1]) : 1.0 - x[i - 2];
  };
  const auto saturation = [](X b, double x) { return b[0] * (1.0 - exp(-b[1] * x)); };
  Data long_start(20, 1);
  for (std::size_t i = 0; i < long_start.size(); i += 2) long_start[i] = -1.2;

  return {
      {"Rosenbrock", {-1.2, 1}, 2, rosenbrock},
      {"Freudenstein and Roth",
       {0.5, -2},
       2,
       [](X x, int i) {
         return i == 1 ? x[0] - 13.0 + ((5.0 - x[1]) * x[1] - 2.0) * x[1]
                       : x[0] - 29.0 + ((x[1] + 1.0) * x[1] - 14.0) * x[1];
       },
       48.9842},
      {"Brown badly scaled",
       {1, 1},
       3,
       [=](X x, int i) {
         return pick(i, {x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2.0});
       }},
      {"Beale",
       {1, 1},
       3,
       [=](X x, int i) {
         return pick(i, {1.5, 2.25, 2.625}) - x[0] * (1.0 - pick(i, {x[1], x[1] * x[1], x[1] * x[1] * x[1]}));
       }},
      {"Powell badly scaled",
       {0, 1},
       2,
       [=](X x, int i) {
         return pick(i, {1e4 * x[0] * x[1] - 1.0, exp(-x[0]) + exp(-x[1]) - 1.0001});
       }},
      fit(
          "Bard", {1, 1, 1},
          [](X b, double u) { return b[0] + u / ((16 - u) * b[1] + std::min(u, 16 - u) * b[2]); },
          counting(15),
          {0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39},
          8.21487e-3),
      {"Box 3D",
       {0, 10, 20},
       10,
       [](X x, double i) {
         return exp(-i / 10 * x[0]) - exp(-i / 10 * x[1]) - x[2] * (std::exp(-i / 10) - std::exp(-i));
       }},
      {"Powell singular",
       {3, -1, 0, 1},
       4,
       [=](X x, int i) {
         return pick(
             i, {x[0] + 10.0 * x[1], std::sqrt(5) * (x[2] - x[3]), (x[1] - 2.0 * x[2]) * (x[1] - 2.0 * x[2]),
                 std::sqrt(10) * (x[0] - x[3]) * (x[0] - x[3])});
       }},
      {"Wood",
       {-3, -1, -3, -1},
       6,
       [=](X x, int i) {
         return pick(i, {10.0 * (x[1] - x[0] * x[0]), 1.0 - x[0], std::sqrt(90) * (x[3] - x[2] * x[2]),
                         1.0 - x[2], std::sqrt(10) * (x[1] + x[3] - 2.0), (x[1] - x[3]) / std::sqrt(10)});
       }},
      fit(
          "Kowalik and Osborne", {0.25, 0.39, 0.415, 0.39},
          [](X b, double u) { return b[0] * (u * u + u * b[1]) / (u * u + u * b[2] + b[3]); },
          {4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625},
          {0.1957, 0.1947, 0.1735, 0.16, 0.0844, 0.0627, 0.0456, 0.0342, 0.0323, 0.0235, 0.0246}, 3.07505e-4),
      {"Brown and Dennis",
       {25, 5, -5, -1},
       20,
       [](X x, double i) {
         const Number a = x[0] + i / 5 * x[1] - std::exp(i / 5),
                      b = x[2] + x[3] * std::sin(i / 5) - std::cos(i / 5);
         return a * a + b * b;
       },
       85822.2},
      {"Extended Rosenbrock, 20", long_start, 20, rosenbrock},
      {"Penalty I, 10", counting(10), 11,
       [=](X x, int i) {
         return i <= 10 ? std::sqrt(1e-5) * (x[i - 1] - 1.0)
                        : sum(x, [](Number v, double) { return v * v; }) - 0.25;
       },
       7.08765e-5},
      {"Variably dimensioned, 10",
       {0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0},
       12,
       [=](X x, int i) {
         const Number total = sum(x, [](Number v, double j) { return j * (v - 1.0); });
         return i <= 10 ? x[i - 1] - 1.0 : i == 11 ? total : total * total;
       }},
      {"Broyden tridiagonal, 10", Data(10, -1), 10,
       [](X x, int i) {
         return (3.0 - 2.0 * x[i - 1]) * x[i - 1] - (i > 1 ? x[i - 2] : 0) - 2.0 * (i < 10 ? x[i] : 0) + 1.0;
       }},
      fit("NIST Misra1a", {250, 5e-4}, saturation,
          {77.6, 114.9, 141.1, 190.8, 239.9, 289, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1, 689.1, 760},
          {10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.4, 75.47, 81.78},
          1.2455138894e-1),
      fit(
          "NIST DanWood", {1, 5}, [](X b, double x) { return b[0] * exp(b[1] * std::log(x)); },
          {1.309, 1.471, 1.49, 1.565, 1.611, 1.68}, {2.138, 3.421, 3.597, 4.34, 4.882, 5.66},
          4.3173084083e-3),
      fit("NIST BoxBOD", {100, 0.75}, saturation, {1, 2, 3, 5, 7, 10}, {109, 149, 149, 191, 213, 224},
          1168.0088766),
      fit(
          "NIST Rat42", {75, 2.5, 0.07}, [](X b, double x) { return b[0] / (1.0 + exp(b[1] - b[2] * x)); },
          {9, 14, 21, 28, 42, 57, 63, 70, 79}, {8.93, 10.8, 18.59, 22.33, 39.35, 56.11, 61.73, 64.62, 67.08},
          8.0565229338),
      fit(
          "NIST Rat43", {700, 5, 0.75, 1.3},
          [](X b, double x) { return b[0] * exp(-log(1.0 + exp(b[1] - b[2] * x)) / b[3]); }, counting(15),
          {16.08, 33.83, 65.8, 97.2, 191.55, 326.2, 386.87, 520.53, 590.03, 651.92, 724.93, 699.56, 689.96,
           637.56, 717.41},
          8786.404908),
  };
}

}  // namespace optx::test
