"""Ask Optuna for 64 trials at a time, and train them as one population. It needs: pip install optuna"""

import optuna

import jaxrl


def suggest(trial):
    return {
        "learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        "entropy_coefficient": trial.suggest_float("entropy_coefficient", 1e-4, 1e-1, log=True),
        "gae_lambda": trial.suggest_float("gae_lambda", 0.8, 1.0),
    }


def search(algo, steps, rounds, trials_at_once=64):
    # The liar keeps the trials of one round apart, although none of them has a result yet.
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(constant_liar=True))
    for seed in range(rounds):
        trials = [study.ask() for _ in range(trials_at_once)]
        try:
            run = jaxrl.train(algo, steps, seed=seed, sweep=[suggest(trial) for trial in trials])
        except jaxrl.NonFiniteError as error:
            run = error.run  # Optuna takes the NaN of a member that diverged for a failed trial.
        for trial, score in zip(trials, run.returns, strict=True):
            study.tell(trial, score)
    return study


if __name__ == "__main__":
    print(search(jaxrl.ppo("Acrobot-v1", preset=False), steps=50_000, rounds=3).best_params)
