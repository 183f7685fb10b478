"""What is recorded: each function with its defaults, and again with its options changed."""


class Subject:
    """A function, the arguments it always gets, and one or more sets of changed options.

    There are several sets where one option hides another. `around` puts the recipe into a composition.
    """

    def __init__(self, name, given, *changes, inputs="gradients", around=lambda recipe: recipe):
        self.name, self.given, self.changes, self.inputs, self.around = name, given, changes, inputs, around

    def recipe(self, options):
        return self.around({self.name: {**self.given, **options} if options else self.given})


def linear(start, end, steps=8):
    return {"linear_schedule": {"init_value": start, "end_value": end, "transition_steps": steps}}


def sgd(rate):
    return {"sgd": {"learning_rate": rate}}


def after_sgd(rate):
    return {"inputs": "rosenbrock", "around": lambda search: {"chain": [sgd(rate), search]}}


def before_sgd(rate):
    return lambda stage: {"chain": [stage, sgd(rate)]}


def on_stacks(recipe):
    return {"masked": {"inner": recipe, "mask": {"min_rank": 2}}}


RATE = {"learning_rate": 0.05}
FALLING = {"learning_rate": {"cosine_decay_schedule": {"init_value": 0.1, "decay_steps": 16}}}
MATRICES = {"min_rank": 2, "exclude": ["embedding"]}
DECAY = {"weight_decay": 0.25, "mask": MATRICES}
BETAS = {"b1": 0.7, "b2": 0.8}
ADAM = {**BETAS, "eps": 0.05, "eps_root": 0.01}
NESTEROV = {"nesterov": True}
AMSGRAD = {**ADAM, "bias_correction_mu": False, "bias_correction_nu": False}
RADAM = {**ADAM, "threshold": 4.25, **NESTEROV}
ADEMAMIX = {**ADAM, "b3": linear(0.8, 0.95), "alpha": linear(1.0, 3.0)}
ADOPT = {**BETAS, "eps": 0.05, **NESTEROV, "clip_value_fn": linear(0.5, 2.0)}
RSS = {"initial_accumulator_value": 0.5, "eps": 0.05}
RMS = {"decay": 0.7, "eps": 0.05, "initial_scale": 0.25, "eps_in_sqrt": False, "bias_correction": True}
RPROP = {"eta_minus": 0.25, "eta_plus": 1.5, "min_step_size": 0.01, "max_step_size": 0.1}
POLYAK = {"f_min": 1.3, "max_learning_rate": 0.03, "eps": 10.0, "variant": "sps+"}
OPTIMISM = {"alpha": 0.5, "beta": 2.0}
NOVOGRAD = {**ADAM, "weight_decay": 0.25}
AVERAGING = {"b1": 0.7, "weight_lr_power": 1.0}
INNER = {"inner": {"adam": RATE}}
PLATEAU = {
    "factor": 0.5,
    "patience": 1,
    "rtol": 0.1,
    "atol": 0.2,
    "cooldown": 1,
    "accumulation_size": 2,
    "min_scale": 0.3,
}
DIMENSIONS = [
    {"match": "conv", "reduction_axis": [0, 1, 2], "output_axis": [-1]},
    {"match": "stack", "reduction_axis": [2], "output_axis": [1]},
    {"match": "dense/kernel", "reduction_axis": [1], "output_axis": [0]},
]
ALL_DIMENSIONS = [*DIMENSIONS, {"reduction_axis": [0], "output_axis": [1]}]
MUON = {
    "ns_coeffs": [2.0, -1.5, 0.5],
    "ns_steps": 3,
    "beta": 0.8,
    "eps": 0.05,
    "nesterov": False,
    "adaptive": True,
    "preconditioning": "spectral",
}
MUON_ADAM = {
    "adam_b1": 0.7,
    "adam_b2": 0.8,
    "adam_eps_root": 0.01,
    "adam_weight_decay": 0.25,
    "adam_learning_rate": 0.02,
}
GROUPS = {
    "param_labels": [
        {"match": "^conv/", "label": "frozen"},
        {"match": "kernel|stack", "label": "weights"},
        {"label": "rest"},
    ],
    "transforms": {
        "frozen": {"set_to_zero": {}},
        "weights": {"chain": [{"clip_by_global_norm": {"max_norm": 1.0}}, sgd(0.1)]},
        "rest": {"adamw": FALLING},
    },
}

OPTIMIZERS = [
    Subject("adabelief", RATE, {**ADAM, **NESTEROV}),
    Subject(
        "adadelta",
        {},
        {**FALLING, "rho": 0.7, "eps": 0.01, "weight_decay": 0.25, "weight_decay_mask": MATRICES},
    ),
    Subject(
        "adafactor",
        {},
        {
            **FALLING,
            "min_dim_size_to_factor": 3,
            "decay_rate": 0.5,
            "decay_offset": -2,
            "multiply_by_parameter_scale": False,
            "clipping_threshold": 0.9,
            "momentum": 0.7,
            "weight_decay_rate": 0.05,
            "eps": 0.01,
            "weight_decay_mask": MATRICES,
        },
        {**RATE, "clipping_threshold": None, "min_dim_size_to_factor": 5},
    ),
    Subject("adafactor", {**RATE, "min_dim_size_to_factor": 3}, {"factored": False}),
    Subject("adagrad", RATE, RSS),
    Subject("adam", RATE, {**FALLING, **ADAM, **NESTEROV}),
    Subject("adamax", RATE, {**BETAS, "eps": 0.05}),
    Subject("adamaxw", RATE, {**BETAS, "eps": 0.05, **DECAY}),
    Subject("adamw", RATE, {**FALLING, **ADAM, **DECAY, **NESTEROV}, {"weight_decay": linear(0.5, 0.1)}),
    Subject("adan", RATE, {**ADAM, "b3": 0.6, **DECAY}),
    Subject("ademamix", RATE, {**ADEMAMIX, **DECAY}),
    Subject("adopt", RATE, ADOPT, {"use_clipping": False, "eps": 0.05}),
    Subject("amsgrad", RATE, AMSGRAD),
    Subject("fromage", RATE, {**FALLING, "min_norm": 1.0}),
    Subject("lamb", RATE, {**ADAM, **DECAY}),
    Subject(
        "lars",
        RATE,
        {
            **FALLING,
            "weight_decay": 0.25,
            "weight_decay_mask": MATRICES,
            "trust_coefficient": 0.5,
            "eps": 0.25,
            "trust_ratio_mask": {"exclude": ["bias"]},
            "momentum": 0.7,
            **NESTEROV,
        },
    ),
    Subject(
        "lbfgs",
        {},
        {
            "learning_rate": 0.5,
            "memory_size": 3,
            "scale_init_precond": False,
            "linesearch": {
                "scale_by_backtracking_linesearch": {"max_backtracking_steps": 20, "decrease_factor": 0.25}
            },
        },
        {"learning_rate": 0.03125, "linesearch": None},
        inputs="rosenbrock",
    ),
    Subject("lion", RATE, {**BETAS, **DECAY}),
    Subject(
        "muon",
        RATE,
        {
            **FALLING,
            **MUON,
            **MUON_ADAM,
            "weight_decay": 0.25,
            "weight_decay_mask": {"exclude": ["stack"]},
            "muon_weight_dimension_numbers": DIMENSIONS,
            "consistent_rms": 0.2,
        },
        {"ns_coeffs": "dion", "preconditioning": "aol", "muon_weight_dimension_numbers": DIMENSIONS},
        {"ns_coeffs": [[3.0, -3.25, 1.25], [2.0, -1.5, 0.5]], "preconditioning": "schatten"},
    ),
    Subject("nadam", RATE, {**ADAM, "nesterov": False}),
    Subject("nadamw", RATE, {**ADAM, **DECAY, "nesterov": False}),
    Subject("novograd", RATE, NOVOGRAD),
    Subject("optimistic_adam_v2", RATE, {**OPTIMISM, **ADAM, "nesterov": False}),
    Subject("optimistic_gradient_descent", RATE, OPTIMISM),
    Subject("polyak_sgd", {}, {**POLYAK, "scaling": linear(0.75, 0.5)}),
    Subject(
        "prodigy",
        {},
        {
            "learning_rate": linear(0.5, 1.0),
            "betas": [0.7, 0.8],
            "beta3": 0.5,
            "eps": 0.05,
            "estim_lr0": 0.01,
            "estim_lr_coef": 1.5,
            "weight_decay": 0.25,
            "safeguard_warmup": True,
        },
        {"estim_lr0": 0.01},
    ),
    Subject("radam", RATE, RADAM),
    Subject(
        "rmsprop",
        RATE,
        {**FALLING, **RMS, "centered": True, "momentum": 0.7, **NESTEROV},
        {**RMS, "momentum": 0.7},
    ),
    Subject("rprop", RATE, RPROP),
    Subject(
        "schedule_free_adamw",
        {},
        {**RATE, "warmup_steps": 4, **AVERAGING, "b2": 0.8, "eps": 0.05, "weight_decay": 0.25},
    ),
    Subject("schedule_free_sgd", {}, {**RATE, "warmup_steps": 4, **AVERAGING, "weight_decay": 0.25}),
    Subject("sgd", RATE, {**FALLING, "momentum": 0.7, **NESTEROV}),
    Subject("sign_sgd", RATE, FALLING),
    Subject("signum", RATE, {"beta": 0.5}),
    Subject("sm3", RATE, {"momentum": 0.5}),
    Subject("yogi", RATE, {**BETAS, "eps": 0.05}),
]

STAGES = [
    Subject("adaptive_grad_clip", {"clipping": 0.4}, {"eps": 0.75}),
    Subject("adaptive_grad_clip", {"clipping": 0.4}, {"axis": [-1]}, around=on_stacks),
    Subject("add_decayed_weights", {}, DECAY, {"weight_decay": linear(0.5, 0.1)}),
    Subject("centralize", {}),
    Subject("clip", {"max_delta": 0.25}),
    Subject("clip_by_block_rms", {"threshold": 0.24}),
    Subject("clip_by_global_norm", {"max_norm": 7.0}),
    Subject("ema", {"decay": 0.7}, {"debias": False}),
    Subject("identity", {}),
    Subject("keep_params_nonnegative", {}),
    Subject("normalize_by_update_norm", {}, {"scale_factor": -0.5, "eps": 0.5}),
    Subject("reduce_on_plateau", {}, PLATEAU),
    Subject("scale", {"step_size": -0.3}),
    Subject("scale_by_adadelta", {}, {"rho": 0.7, "eps": 0.01}),
    Subject("scale_by_adam", {}, {**ADAM, **NESTEROV}),
    Subject("scale_by_adamax", {}, {**BETAS, "eps": 0.05}),
    Subject("scale_by_adan", {}, {**ADAM, "b3": 0.6}),
    Subject("scale_by_ademamix", {}, ADEMAMIX),
    Subject("scale_by_adopt", {}, ADOPT, {"use_clipping": False, "eps": 0.05}),
    Subject("scale_by_amsgrad", {}, AMSGRAD),
    Subject(
        "scale_by_backtracking_linesearch",
        {"max_backtracking_steps": 15},
        {
            "slope_rtol": 0.5,
            "decrease_factor": 0.5,
            "increase_factor": 3.0,
            "max_learning_rate": 1.5,
            "atol": 20.0,
            "rtol": 0.1,
        },
        {"max_backtracking_steps": 2, "slope_rtol": 0.9, "decrease_factor": 0.5},
        **after_sgd(0.002),
    ),
    Subject("scale_by_belief", {}, {**ADAM, **NESTEROV}),
    Subject("scale_by_distance_over_gradients", {}, {"reps_rel": 0.01, "eps": 0.5, "global_scale": 0.75}),
    Subject(
        "scale_by_factored_rms",
        {},
        {"decay_rate": 0.5, "step_offset": -2, "min_dim_size_to_factor": 3, "epsilon": 0.01},
    ),
    Subject("scale_by_factored_rms", {"min_dim_size_to_factor": 5}, {"factored": False}),
    Subject(
        "scale_by_lbfgs",
        {},
        {"memory_size": 3, "scale_init_precond": False},
        inputs="rosenbrock",
        around=before_sgd(0.001),
    ),
    Subject("scale_by_learning_rate", {}, {**FALLING, "flip_sign": False}, RATE),
    Subject("scale_by_lion", {}, {**BETAS, "mode": "smooth", "smooth_beta": 3.0}, {"mode": "refined"}),
    Subject("scale_by_muon", {"weight_dimension_numbers": ALL_DIMENSIONS}, MUON, around=on_stacks),
    Subject("scale_by_novograd", {}, NOVOGRAD),
    Subject("scale_by_optimistic_gradient", {}, OPTIMISM),
    Subject("scale_by_param_block_norm", {}, {"min_scale": 3.0}, around=before_sgd(0.05)),
    Subject("scale_by_param_block_rms", {}, {"min_scale": 0.75}, around=before_sgd(0.05)),
    Subject("scale_by_polyak", {}, POLYAK),
    Subject("scale_by_radam", {}, RADAM),
    Subject("scale_by_rms", {}, RMS),
    Subject("scale_by_rprop", RATE, RPROP),
    Subject("scale_by_rss", {}, RSS),
    Subject("scale_by_schedule", {"step_size_fn": linear(-0.5, 0.25)}),
    Subject(
        "scale_by_shape",
        {"weight_dimension_numbers": ALL_DIMENSIONS},
        {"consistent_rms": 0.2},
        around=on_stacks,
    ),
    Subject("scale_by_sign", {}),
    Subject("scale_by_sm3", {}, {**BETAS, "eps": 0.05}),
    Subject("scale_by_stddev", {}, RMS),
    Subject(
        "scale_by_trust_ratio",
        {},
        {"min_norm": 1.0, "trust_coefficient": 0.1, "eps": 0.25},
        around=before_sgd(0.05),
    ),
    Subject("scale_by_yogi", {}, {**ADAM, "initial_accumulator_value": 0.1}),
    Subject(
        "scale_by_zoom_linesearch",
        {"max_linesearch_steps": 15},
        {
            "max_learning_rate": 4.0,
            "tol": 2.0,
            "increase_factor": 1.5,
            "slope_rtol": 0.5,
            "curv_rtol": 0.1,
            "approx_dec_rtol": None,
            "stepsize_precision": 1.0,
            "initial_guess_strategy": "one",
        },
        {"max_linesearch_steps": 2, "curv_rtol": 0.05},
        **after_sgd(0.001),
    ),
    Subject("set_to_zero", {}),
    Subject("trace", {"decay": 0.7}, NESTEROV),
    Subject("zero_nans", {}, inputs="gradients_with_nans"),
]

WRAPPERS = [
    Subject("apply_every", {}, {"k": 3}),
    Subject(
        "apply_if_finite",
        {"inner": {"chain": [{"zero_nans": {}}, {"adam": RATE}]}, "max_consecutive_errors": 5},
        {"max_consecutive_errors": 2},
        inputs="gradients_with_nans",
    ),
    Subject(
        "chain",
        [
            {"clip": {"max_delta": 1.0}},
            {"scale_by_belief": {}},
            {"add_decayed_weights": DECAY},
            {"trace": {"decay": 0.7}},
            sgd(0.05),
        ],
    ),
    Subject("freeze", {"mask": MATRICES}),
    Subject(
        "lookahead",
        {"inner": {"adamw": {**RATE, **DECAY}}, "sync_period": 3, "slow_step_size": 0.25},
        {"reset_state": True},
    ),
    Subject("masked", {**INNER, "mask": MATRICES}),
    Subject(
        "multi_steps",
        {"inner": {"adam": {**FALLING, "eps": 0.05}}, "every_k_schedule": 3},
        {"every_k_schedule": linear(1, 4, 3), "use_grad_mean": False},
    ),
    Subject("multi_transform", GROUPS),
    Subject("named_chain", [{"second": {"scale_by_adam": {}}}, {"first": {"scale_by_polyak": {}}}]),
    Subject("partition", GROUPS),
    Subject(
        "schedule_free",
        {"inner": {"rmsprop": {"learning_rate": linear(0.01, 0.05)}}, "learning_rate": linear(0.01, 0.05)},
        AVERAGING,
    ),
    Subject("selective_transform", {**INNER, "freeze_mask": MATRICES}),
]

MOMO = {
    "learning_rate": linear(0.5, 0.2),
    "lower_bound": 0.5,
    "weight_decay": 0.25,
    "adapt_lower_bound": True,
}
SOPHIA = {**BETAS, "eps": 0.05, "gamma": 2.0, "clip_threshold": 3.0, "update_interval": 3}
SIMPLIFIED = {**ADAM, "alpha": linear(1.0, 3.0)}
DOWG = {"init_estim_sq_dist": 0.05, "eps": 0.25}
GALORE = {
    "rank": 2,
    "update_proj_gap": 4,
    "scale": 0.5,
    "base_optimizer": {"scale_by_adam": {"eps": 0.05}},
    "weight_dimension_numbers": [DIMENSIONS[0], DIMENSIONS[2]],
}
UPHILL = {"chain": [{"normalize": {}}, {"sgd": {"learning_rate": 0.1, "momentum": 0.5}}]}
SAM = {"optimizer": {"adamw": {**RATE, "weight_decay": 1.0}}, "adv_optimizer": UPHILL}

CONTRIB = [
    Subject("acprop", RATE, {**ADAM, **DECAY}),
    Subject("scale_by_acprop", {}, ADAM),
    Subject("cocob", {}, {"learning_rate": linear(0.5, 2.0), "alpha": 5.0, "eps": 0.25, **DECAY}),
    Subject("scale_by_cocob", {}, {"alpha": 5.0, "eps": 0.25}),
    Subject(
        "dadapt_adamw",
        {},
        {
            "learning_rate": linear(0.5, 1.0),
            "betas": [0.7, 0.8],
            "eps": 0.05,
            "estim_lr0": 0.01,
            "weight_decay": 0.25,
        },
    ),
    Subject(
        "dog", {}, {"learning_rate": linear(0.5, 1.0), "init_step": ["distance", 0.25], "eps": 5.0, **DECAY}
    ),
    Subject("scale_by_dog", {"init_step": ["learning_rate", 0.05]}, {"eps": 5.0}),
    Subject("scale_by_dog", {"init_step": ["heuristic", 0.01]}),
    Subject("dowg", {}, {"learning_rate": linear(0.5, 1.0), **DOWG, **DECAY}),
    Subject("scale_by_dowg", {}, DOWG),
    Subject("galore", RATE, {**GALORE, **DECAY}),
    Subject("scale_by_galore", {}, GALORE),
    Subject("madgrad", RATE, {**FALLING, "momentum": 0.5, "weight_decay": 0.25, "eps": 0.05}),
    Subject("scale_by_madgrad", RATE, {"momentum": 0.5, "eps": 0.05}),
    Subject(
        "mechanize",
        {"base_optimizer": {"adam": {"learning_rate": 1.0}}},
        {"weight_decay": 5.0, "eps": 0.01, "s_init": 0.05, "num_betas": 2},
    ),
    Subject("momo", {}, {**MOMO, "beta": 0.7}),
    Subject("momo_adam", {}, {**MOMO, **BETAS, "eps": 0.05}),
    Subject("normalize", {}),
    Subject("sam", SAM, {"sync_period": 3, "reset_state": False}),
    Subject("sam", SAM, {"sync_period": 3, "opaque_mode": True}, inputs="rosenbrock"),
    Subject("simplified_ademamix", RATE, {**SIMPLIFIED, **DECAY}),
    Subject("scale_by_simplified_ademamix", {}, SIMPLIFIED),
    Subject("sophia", RATE, {**SOPHIA, "weight_decay": 0.25, "weight_decay_mask": MATRICES}),
    Subject("scale_by_sophia", {}, SOPHIA, {"clip_threshold": None, "eps": 0.05}),
]

SUBJECTS = OPTIMIZERS + STAGES + WRAPPERS + CONTRIB

# Options that are not data, or that leave the updates of f32 and f64 trees alone. Likewise every dtype.
UNRECORDED_OPTIONS = {
    "batch_axis_name",
    "decay_rate_fn",
    "hessian_diagonal_fn",
    "print_win_rate_every_n_steps",
    "should_skip_update_fn",
    "mask_compatible_extra_args",
    "store_grad",
    "verbose",
}
